# deploy/ adds the settings, and your site the image and the secret; see docs/install.md.
apiVersion: apps/v1
kind: Deployment
metadata: {name: portpool-controller, namespace: portpool-system}
spec:
  replicas: 2
  # Replicas use the host's ports, so an extra one may find no node.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: portpool-controller}
  template:
    metadata:
      labels: {app.kubernetes.io/name: portpool-controller}
    spec:
      serviceAccountName: portpool-controller
      # The controller cannot wait for a port from itself.
      hostNetwork: true
      priorityClassName: system-cluster-critical
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists, effect: NoSchedule}
        # An external cloud provider may wait for the pod network before it lifts this.
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: portpool-controller}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: controller
          image: portpool-controller:latest
          envFrom:
            - configMapRef: {name: portpool-settings}
          args:
            - --os-cloud=$(CLOUD)
            - --pod-vif=$(POD_VIF)
            - --subnets=$(SUBNETS)
            - --security-groups=$(SECURITY_GROUPS)
            - --services
            - --service-cidrs=$(SERVICE_CIDRS)
          livenessProbe:
            httpGet: {host: 127.0.0.1, port: 8082, path: /healthz}
            failureThreshold: 9 # logging in to both APIs comes first
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 8082, path: /readyz}
            periodSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: openstack, mountPath: /etc/openstack, readOnly: true}
            - {name: run, mountPath: /run/portpool}
      volumes:
        - name: openstack
          secret: {secretName: portpool-openstack, defaultMode: 0440}
        - name: run
          emptyDir: {}
