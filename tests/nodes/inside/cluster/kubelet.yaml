apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication:
  x509:
    clientCAFile: /mnt/cluster/ca.crt
volumePluginDir: /var/lib/kubelet/flex
# No name server runs, but without an address for one every pod gets a warning.
clusterDNS: [10.96.0.10]
resolvConf: ""
# Cgroups, sysctls and firewall rules take the machine's root.
featureGates:
  KubeletInUserNamespace: true
cgroupsPerQOS: false
enforceNodeAllocatable: []
makeIPTablesUtilChains: false
# The machine's swap and free space are not the node's business, and an image cannot be pulled again.
failSwapOn: false
localStorageCapacityIsolation: false
evictionHard:
  memory.available: "0%"
imageGCHighThresholdPercent: 100
