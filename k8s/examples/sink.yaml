# Where the sidecars of one namespace send records. Any LOGSIDECAR_ setting can go in either
# object, and an edit reaches running pods. Keep these names: a suffix would take a new pod.
apiVersion: v1
kind: ConfigMap
metadata:
  name: logsidecar
data:
  LOGSIDECAR_SINK: loki+http://loki.monitoring:3100
---
apiVersion: v1
kind: Secret
metadata:
  name: logsidecar
stringData:
  LOGSIDECAR_SINK__TOKEN: change-me
