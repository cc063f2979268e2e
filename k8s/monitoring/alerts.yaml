# Without the Prometheus operator, what is under `spec` is a rule file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: logsidecar
spec:
  groups:
    - name: logsidecar
      rules:
        - alert: LogsidecarDown
          expr: up{container="logsidecar"} == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }}: the sidecar does not answer, so its logs may grow unbounded."
        - alert: LogsidecarSinkFailing
          expr: logsidecar_sink_failing == 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }}: sink {{ $labels.sink }} is down or set up wrongly."
        - alert: LogsidecarSettingsRefused
          expr: logsidecar_settings_refused == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }}: a change of {{ $labels.setting }} is refused."
        - alert: LogsidecarFallingBehind
          expr: logsidecar_sink_lag_seconds > 600
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }}: sink {{ $labels.sink }} is over 10 minutes behind."
        # A healthy sidecar fills its budget with delivered segments, so use alone says nothing.
        # This counts what cannot be freed: live files, state, and the backlog once compressed.
        - alert: LogsidecarNearBudget
          expr: |
            (
              sum without (part) (logsidecar_disk_used_bytes{part!="archive"})
              + max without (sink) (logsidecar_sink_lag_bytes)
              * logsidecar_compressed_bytes_total / clamp_min(logsidecar_archived_bytes_total, 1)
            ) / (logsidecar_disk_budget_bytes > 0) > 0.8
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }}: live and undelivered logs take over 80% of DISK_BYTES."
        - alert: LogsidecarDropping
          expr: increase(logsidecar_dropped_bytes_total[10m]) > 0
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.pod }}: undelivered logs were deleted to stay within DISK_BYTES."
        - alert: LogsidecarLogsLost
          expr: increase(logsidecar_lost_bytes_total[10m]) > 0
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.pod }}: something else deleted or truncated undelivered logs."
        - alert: LogsidecarRecordsRefused
          expr: increase(logsidecar_sink_refused_records_total[10m]) > 0
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }}: sink {{ $labels.sink }} refused records."
        - alert: LogsidecarRacyCuts
          expr: increase(logsidecar_racy_cuts_total[1h]) > 0
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }}: files are cut by truncation, which can lose lines."
        - alert: LogsidecarCannotCut
          expr: logsidecar_uncuttable_files > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }}: files cannot be cut. Has the sidecar their owner's uid?"
        - alert: LogsidecarOutOfMemory
          expr: increase(logsidecar_deaths_total{cause=~".*out_of_memory"}[10m]) > 0
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }}: a process died of {{ $labels.cause }}. See `logsidecar why`."
        - alert: LogsidecarNativeCrash
          expr: increase(logsidecar_deaths_total{cause=~"segfault|abort"}[10m]) > 0
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }}: a process died of {{ $labels.cause }}. See `logsidecar why`."
        # One failure can take every rank with it, so this asks for deaths that go on.
        - alert: LogsidecarCrashLoop
          expr: sum without (cause) (increase(logsidecar_deaths_total[10m])) > 0
          for: 20m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }}: processes keep dying. See `logsidecar why`."
