apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
# These keep it from changing the host.
protectKernelDefaults: true
makeIPTablesUtilChains: false
hairpinMode: none
podLogsDir: "@HOME@/pod-logs"
volumePluginDir: "@HOME@/plugins"
resolvConf: ""
# The defaults need CAP_SYS_RESOURCE.
oomScoreAdj: 0
maxOpenFiles: 4096
# The host's disk and swap are not the node's to judge.
failSwapOn: false
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi, nodefs.available: 100Mi, imagefs.available: 100Mi}
# Only the node's own network reaches it.
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
