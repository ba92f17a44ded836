# Never edit this file: records like it are stored in clusters.
apiVersion: portpool.portpool.github.io/v1
kind: NamespaceNetwork
metadata:
  name: 9a3d1c44-7e02-4b6f-8a15-c2d4e6f80002
  labels:
    portpool.portpool.github.io/id: cluster-a
spec:
  namespace: shop
  routerID: 66666666-0000-4000-8000-000000000001
  networkID: 22222222-0000-4000-8000-000000000001
  subnetID: 33333333-0000-4000-8000-000000000001
  cidr: 10.0.0.0/24
  prewarmed: true
