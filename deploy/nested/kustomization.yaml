# Nodes that are VMs, each on the parent port of a trunk. See docs/install.md.
namespace: portpool-system
resources: [../base]
configMapGenerator:
  - name: portpool-settings
    behavior: merge
    literals: [POD_VIF=nested-vlan]
