apiVersion: portpool.portpool.github.io/v1
kind: PodPort
metadata:
  name: 5d1c9a77-31e0-4b6f-8f0c-2a9e4d7b6004
  labels: {portpool.portpool.github.io/id: blue}
spec:
  pod: {namespace: shop, name: db-0, uid: 5d1c9a77-31e0-4b6f-8f0c-2a9e4d7b6004}
  nodeName: node-1
  policies: [db, default-deny]
  interfaces:
    - name: eth0
      portID: 0f6f3c1e-8a54-4c0b-b1d2-7e5a9c3d2005
      securityGroupIDs: [9a2e7b10-64cd-4f3a-a0b8-5c1d8e2f7006]
      configuredGroupIDs: [c47d0e92-1b35-4a68-9e7f-3d6b2a8c1007]
      active: true
