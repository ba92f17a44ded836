# What the controller needs before it can start. It creates these itself if
# they are missing and its credentials allow it.
apiVersion: v1
kind: Namespace
metadata:
  name: portpool-system
  labels: # both workloads use the host network, and the agent the node's files
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podports.portpool.portpool.github.io
spec:
  group: portpool.portpool.github.io
  scope: Cluster
  names: {kind: PodPort, plural: podports, singular: podport}
  versions:
    - name: v1
      served: true
      storage: true
      selectableFields:
        - jsonPath: .spec.nodeName
        - jsonPath: .spec.pod.namespace
        - jsonPath: .spec.pod.name
      additionalPrinterColumns:
        - {name: Namespace, type: string, jsonPath: .spec.pod.namespace}
        - {name: Pod, type: string, jsonPath: .spec.pod.name}
        - {name: Node, type: string, jsonPath: .spec.nodeName}
        - {name: Address, type: string, jsonPath: ".spec.interfaces[0].addresses[0].cidr"}
        - {name: Active, type: boolean, jsonPath: ".spec.interfaces[0].active"}
        - {name: Port, type: string, priority: 1, jsonPath: ".spec.interfaces[0].portID"}
        - {name: Policies, type: string, priority: 1, jsonPath: .spec.policies}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: The Neutron ports of the pod whose UID is this object's name. Only the controller may write it.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [pod, nodeName, interfaces]
              properties:
                pod:
                  type: object
                  required: [namespace, name, uid]
                  properties:
                    namespace: {type: string}
                    name: {type: string}
                    uid: {type: string}
                    statefulSetUID: {type: string}
                nodeName: {type: string}
                policies: {type: array, items: {type: string}}
                inDoubt: {type: array, items: {type: string}}
                fromKuryr: {type: boolean}
                keepSecurityGroups: {type: boolean}
                interfaces:
                  type: array
                  minItems: 1
                  items:
                    type: object
                    required: [name, portID, active]
                    properties:
                      name: {type: string}
                      portID: {type: string}
                      mac: {type: string}
                      networkID: {type: string}
                      mtu: {type: integer}
                      trunkID: {type: string}
                      vlan: {type: integer}
                      vifType: {type: string}
                      vifDetails: {type: object, x-kubernetes-preserve-unknown-fields: true}
                      securityGroupIDs: {type: array, items: {type: string}}
                      configuredGroupIDs: {type: array, items: {type: string}}
                      addressPairs: {type: array, items: {type: string}}
                      active: {type: boolean}
                      addresses:
                        type: array
                        items:
                          type: object
                          required: [subnetID, cidr]
                          properties:
                            subnetID: {type: string}
                            cidr: {type: string}
                            gateway: {type: string}
                            dns: {type: array, items: {type: string}}
                            routes:
                              type: array
                              items:
                                type: object
                                required: [destination, nextHop]
                                properties:
                                  destination: {type: string}
                                  nextHop: {type: string}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: namespacenetworks.portpool.portpool.github.io
spec:
  group: portpool.portpool.github.io
  scope: Cluster
  names: {kind: NamespaceNetwork, plural: namespacenetworks, singular: namespacenetwork}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Namespace, type: string, jsonPath: .spec.namespace}
        - {name: CIDR, type: string, jsonPath: .spec.cidr}
        - {name: Network, type: string, jsonPath: .spec.networkID}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: The Neutron network of the namespace whose UID is this object's name. Only the controller may write it.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [namespace]
              properties:
                namespace: {type: string}
                routerID: {type: string}
                networkID: {type: string}
                subnetID: {type: string}
                cidr: {type: string}
                prewarmed: {type: boolean}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodegateways.portpool.portpool.github.io
spec:
  group: portpool.portpool.github.io
  scope: Cluster
  names: {kind: NodeGateway, plural: nodegateways, singular: nodegateway}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Address, type: string, jsonPath: ".spec.interfaces[0].addresses[0].cidr"}
        - {name: Destinations, type: string, jsonPath: .spec.destinations}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: The Neutron ports of the node with this object's name. Only the controller may write it.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [host, destinations, interfaces]
              properties:
                host: {type: string}
                destinations: {type: array, items: {type: string}}
                home: {type: string}
                lost: {type: array, items: {type: string}}
                linkedAt: {type: string, format: date-time}
                services: {type: array, items: {type: string}}
                beyond: {type: array, items: {type: string}}
                addresses: {type: array, items: {type: string}}
                hostPorts:
                  type: array
                  items:
                    type: object
                    required: [protocol, from, to]
                    properties:
                      protocol: {type: string}
                      from: {type: string}
                      to: {type: string}
                interfaces: &interfaces # as in a PodPort
                  type: array
                  items:
                    type: object
                    required: [name, portID, active]
                    properties:
                      name: {type: string}
                      portID: {type: string}
                      mac: {type: string}
                      networkID: {type: string}
                      mtu: {type: integer}
                      trunkID: {type: string}
                      vlan: {type: integer}
                      vifType: {type: string}
                      vifDetails: {type: object, x-kubernetes-preserve-unknown-fields: true}
                      securityGroupIDs: {type: array, items: {type: string}}
                      active: {type: boolean}
                      addresses:
                        type: array
                        items:
                          type: object
                          required: [subnetID, cidr]
                          properties:
                            subnetID: {type: string}
                            cidr: {type: string}
                            gateway: {type: string}
                            dns: {type: array, items: {type: string}}
                            routes:
                              type: array
                              items:
                                type: object
                                required: [destination, nextHop]
                                properties:
                                  destination: {type: string}
                                  nextHop: {type: string}
                inlets: *interfaces
