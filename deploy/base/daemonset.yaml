# Installs the CNI plugin on each node, and plugs the node's own ports.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: portpool-node}
spec:
  # Pods and their traffic do not need a running agent.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels: {app.kubernetes.io/name: portpool-node}
  template:
    metadata:
      labels: {app.kubernetes.io/name: portpool-node}
    spec:
      automountServiceAccountToken: false # it uses the kubelet's credentials, as the plugin does
      hostNetwork: true
      hostPID: true # it enters pods' namespaces through the node's /proc
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      containers:
        - name: agent
          image: portpool-controller:latest
          command: [/usr/local/bin/portpool, agent]
          args: [--host-root=/host, "--node-name=$(NODE_NAME)"]
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: PATH, value: "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"} # for the node's ovs-vsctl
          readinessProbe:
            httpGet: {host: 127.0.0.1, port: 8083, path: /readyz}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            runAsUser: 0
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, SYS_ADMIN, SYS_CHROOT, SYS_PTRACE, DAC_OVERRIDE]
            # The runtime's profiles would keep it from the node's files and the pods' namespaces.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
            seccompProfile: {type: Unconfined}
          volumeMounts:
            - {name: config, mountPath: /etc/portpool, readOnly: true}
            - {name: host, mountPath: /host, mountPropagation: HostToContainer}
      volumes:
        - {name: config, configMap: {name: portpool-cni}}
        - {name: host, hostPath: {path: /}}
