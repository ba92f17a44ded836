# What --migrate-from-kuryr needs on top of rbac.yaml. Delete it when you drop the flag.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: portpool-migration}
rules:
  - apiGroups: [openstack.org]
    resources: [kuryrports, kuryrnetworks, kuryrnetworkpolicies]
    verbs: [list, patch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: portpool-migration}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: portpool-migration}
subjects:
  - {kind: ServiceAccount, name: portpool-controller, namespace: portpool-system}
