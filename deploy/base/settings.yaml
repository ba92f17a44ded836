apiVersion: apps/v1
kind: Deployment
metadata: {name: portpool-controller, namespace: portpool-system}
spec:
  template:
    spec:
      containers:
        - name: controller
          envFrom:
            - configMapRef: {name: portpool-settings}
          args:
            - --os-cloud=$(CLOUD)
            - --pod-vif=$(POD_VIF)
            - --subnets=$(SUBNETS)
            - --security-groups=$(SECURITY_GROUPS)
            - --service-cidrs=$(SERVICE_CIDRS)
