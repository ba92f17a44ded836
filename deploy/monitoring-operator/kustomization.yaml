# The monitoring component, for a cluster with the Prometheus operator. See docs/metrics.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components: [../monitoring]
resources: [podmonitor.yaml, prometheusrule.yaml]
