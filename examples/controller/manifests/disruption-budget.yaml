# Draining nodes leaves a replica to give the evicted pods' successors their ports.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: portpool-controller, namespace: portpool-system}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: portpool-controller}
