apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: portpool, namespace: portpool-system}
spec:
  selector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: In, values: [portpool-controller, portpool-node]}
  podMetricsEndpoints: [{port: metrics}]
