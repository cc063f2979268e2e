# Scrapes every pod, in any namespace, that has a port named log-metrics.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: logsidecar
spec:
  namespaceSelector: {any: true}
  selector: {}
  podTargetLabels: [ray.io/cluster, ray.io/group]
  podMetricsEndpoints:
    - port: log-metrics
