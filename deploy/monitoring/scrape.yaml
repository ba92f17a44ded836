apiVersion: apps/v1
kind: Deployment
metadata: {name: portpool-controller, namespace: portpool-system}
spec:
  template:
    metadata:
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9654"}
    spec:
      containers:
        - name: controller
          env: [{name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}]
          ports: [{name: metrics, containerPort: 9654}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: portpool-node, namespace: portpool-system}
spec:
  template:
    metadata:
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8084"}
    spec:
      containers:
        - name: agent
          env: [{name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}]
          ports: [{name: metrics, containerPort: 8084}]
