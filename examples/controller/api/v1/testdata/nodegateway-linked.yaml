apiVersion: portpool.portpool.github.io/v1
kind: NodeGateway
metadata:
  name: node-1
  labels:
    portpool.portpool.github.io/id: my-cluster
spec:
  host: 10.20.0.11
  destinations: [10.20.0.0/24, 10.96.0.0/12]
  interfaces:
    - name: ppgw0a1b2c3d4e
      portID: 6f0d7c1e-52b8-4c0b-9a53-0d1f6b7e2a44
      mac: fa:16:3e:5d:20:01
      networkID: 3c9a1f52-7d44-4e6b-8f0e-5b2a9c7d1e30
      mtu: 1442
      trunkID: 9b7e2d10-1c3f-4a85-b6d2-7e4f0a9c8b21
      vlan: 7
      active: true
      addresses:
        - {subnetID: d41c8e77-0b2a-4f19-a3c5-6e8d2f1b9a07, cidr: 10.10.0.9/16}
  home: ppgw0a1b2c3d4e
  inlets:
    - {name: ppin0a1b2c3d4e, portID: 0c5e9a41-7b3d-4e28-9f60-2a8d4c1b7e35, active: false}
  lost: [6f0d7c1e-52b8-4c0b-9a53-0d1f6b7e2a44]
  linkedAt: "2026-12-31T10:00:00Z"
  services: [10.96.0.0/12]
  beyond: [10.20.0.5/32]
  addresses: [10.20.0.11]
  hostPorts:
    - {protocol: TCP, from: "10.20.0.11:80", to: "10.10.0.7:8080"}
