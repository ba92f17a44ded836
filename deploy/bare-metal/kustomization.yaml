# Nodes that are Neutron hosts, with Open vSwitch. See docs/install.md.
namespace: portpool-system
resources: [../base]
configMapGenerator:
  - name: portpool-settings
    behavior: merge
    literals: [POD_VIF=neutron-vif]
