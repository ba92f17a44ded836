# All the rights that the controller needs. It cannot change the spec of a pod, node or
# namespace, and reads no secret. Give nobody else write access to portpool.portpool.github.io.
apiVersion: v1
kind: ServiceAccount
metadata: {name: portpool-controller, namespace: portpool-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: portpool-controller}
rules:
  - apiGroups: [""]
    resources: [pods, namespaces]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes, services]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [get]
  - apiGroups: [portpool.portpool.github.io]
    resources: [podports, nodegateways]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [portpool.portpool.github.io]
    resources: [namespacenetworks]
    verbs: [get, list, watch, create, update, patch, delete]
  # For the annotation network-status of pods with several interfaces.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: [k8s.cni.cncf.io]
    resources: [network-attachment-definitions]
    verbs: [get]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: portpool-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: portpool-controller}
subjects:
  - {kind: ServiceAccount, name: portpool-controller, namespace: portpool-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: portpool-leader-election, namespace: portpool-system}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  # The note that the deployment has made security groups.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: portpool-leader-election, namespace: portpool-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: portpool-leader-election}
subjects:
  - {kind: ServiceAccount, name: portpool-controller, namespace: portpool-system}
