# What both overlays share. docs/install.md explains the settings.
namespace: portpool-system
resources:
  - ../../examples/controller/manifests
  - daemonset.yaml
configMapGenerator:
  - name: portpool-settings
    literals:
      - CLOUD=openstack
      - SUBNETS=
      - SECURITY_GROUPS=
      - SERVICE_CIDRS=
  - name: portpool-cni
    files: [10-portpool.conflist]
