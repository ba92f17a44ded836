apiVersion: portpool.portpool.github.io/v1
kind: PodPort
metadata:
  name: 7c0e5f0a-52b1-4c59-9d4e-3f6a8b21c002
  labels: {portpool.portpool.github.io/id: prod}
spec:
  pod: {namespace: shop, name: db-0, uid: 7c0e5f0a-52b1-4c59-9d4e-3f6a8b21c002, statefulSetUID: 3b9d41c6-08aa-4e0f-8a55-6c1d2e7f9003}
  nodeName: node-1
  inDoubt: [port-2]
  interfaces:
    - name: eth0
      portID: port-1
      mac: fa:16:3e:00:00:01
      vifType: macvlan
      addresses: [{subnetID: subnet-1, cidr: 10.0.0.5/24}]
      addressPairs: [10.0.0.250]
      active: true
