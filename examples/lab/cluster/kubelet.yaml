apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: /etc/kubernetes/ca.crt}}
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
clusterDNS: [10.96.0.10]
clusterDomain: cluster.local
resolvConf: ""
runtimeRequestTimeout: 5m
makeIPTablesUtilChains: false
# The defaults need CAP_SYS_RESOURCE, which root may lack.
oomScoreAdj: 0
maxOpenFiles: 20000
# The machine's disk and memory are not the node's to manage, and no image can be pulled again.
evictionHard: {memory.available: "0%", nodefs.available: "0%", nodefs.inodesFree: "0%", imagefs.available: "0%", imagefs.inodesFree: "0%"}
imageGCHighThresholdPercent: 100
localStorageCapacityIsolation: false
volumePluginDir: /var/lib/kubelet/flexvolume # the default is in the machine's /usr
