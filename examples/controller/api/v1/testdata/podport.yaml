# Never edit this file: records like it are stored in clusters.
apiVersion: portpool.portpool.github.io/v1
kind: PodPort
metadata:
  name: 7c0e5f0a-52b1-4c59-9d4e-3f6a8b21c001
  labels:
    portpool.portpool.github.io/id: cluster-a
spec:
  pod: {namespace: shop, name: web-1, uid: 7c0e5f0a-52b1-4c59-9d4e-3f6a8b21c001}
  nodeName: vm-1
  fromKuryr: true
  keepSecurityGroups: true
  interfaces:
    - name: eth0
      portID: 11111111-0000-4000-8000-000000000001
      mac: fa:16:3e:00:00:01
      networkID: 22222222-0000-4000-8000-000000000001
      mtu: 1442
      addresses:
        - subnetID: 33333333-0000-4000-8000-000000000001
          cidr: 10.0.0.5/24
          gateway: 10.0.0.1
          routes:
            - {destination: 192.0.2.0/24, nextHop: 10.0.0.2}
          dns: [10.0.0.3]
        - subnetID: 33333333-0000-4000-8000-000000000002
          cidr: 2001:db8::5/64
      trunkID: 44444444-0000-4000-8000-000000000001
      vlan: 17
      vifType: ovs
      vifDetails: {port_filter: true}
      securityGroupIDs: [55555555-0000-4000-8000-000000000001]
      active: true
    - name: eth1
      portID: 11111111-0000-4000-8000-000000000002
      active: false
