# Lets the CNI plugin and the node agent watch their records with the kubelet's credentials.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: portpool-node
rules:
  - apiGroups: [portpool.portpool.github.io]
    resources: [podports, nodegateways]
    verbs: [list, watch]
  - apiGroups: [""] # as a kubelet may anyway
    resources: [services]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: portpool-node
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: portpool-node}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
