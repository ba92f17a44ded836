# The controller alone. The overlays in /deploy add its settings and the nodes' agent.
resources: [crds.yaml, rbac.yaml, node-rbac.yaml, deployment.yaml, disruption-budget.yaml]
