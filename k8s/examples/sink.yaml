# Where the sidecars of one namespace send records. Any LOGSIDECAR_ setting that the container
# does not set itself can go in either object.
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
