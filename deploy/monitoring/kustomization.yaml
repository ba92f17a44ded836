# Lets Prometheus reach the controller and the agents, and adds alerts and a dashboard. See docs/metrics.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
generatorOptions: {disableNameSuffixHash: true}
configMapGenerator:
  - {name: portpool-alerts, namespace: portpool-system, files: [alerts.yaml]}
  - name: portpool-dashboard
    namespace: portpool-system
    files: [portpool.json=dashboard.json]
    options: {labels: {grafana_dashboard: "1"}}
patches:
  - path: scrape.yaml
  - target: {kind: Deployment, name: portpool-controller}
    patch: '[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--metrics-address=[$(NODE_IP)]:9654"}]'
  - target: {kind: DaemonSet, name: portpool-node}
    patch: '[{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": "--metrics-address=[$(NODE_IP)]:8084"}]'
