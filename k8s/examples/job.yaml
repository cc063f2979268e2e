# Any program that writes log files. The Job completes when the worker does.
apiVersion: batch/v1
kind: Job
metadata:
  name: example
spec:
  template:
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: 60 # shared: the worker stops, then the sidecar drains
      securityContext:
        runAsUser: 1000
        runAsGroup: 100
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        - name: logsidecar
          image: registry.example.com/logsidecar:0.3.0
          restartPolicy: Always # a native sidecar: it starts before the worker and stops after it
          env:
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - name: LOGSIDECAR_LABELS
              value: pod=$(POD),namespace=$(NAMESPACE),node=$(NODE)
            - {name: LOGSIDECAR_SETTINGS_FROM, value: /etc/logsidecar} # which wins over these
            - {name: LOGSIDECAR_DIR, value: /logs}
            - {name: LOGSIDECAR_DISK_BYTES, value: 2GiB}
            - {name: LOGSIDECAR_WHEN_FULL, value: drop-oldest}
            - {name: LOGSIDECAR_WHEN_SINK_INVALID, value: outage}
            - {name: LOGSIDECAR_DRAIN_UNTIL_KILLED, value: "true"}
            - {name: LOGSIDECAR_TERMINATION_LOG, value: /dev/termination-log}
            - {name: LOGSIDECAR_LISTEN, value: ":9464"}
            - {name: TZ, value: UTC} # the same as the worker's
          ports:
            - {name: log-metrics, containerPort: 9464}
          livenessProbe: # no readiness or start-up probe: the worker must not wait for its logs
            httpGet: {path: /healthz, port: 9464}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {cpu: 100m, memory: 128Mi}
          securityContext:
            runAsUser: 1000 # the worker's: only a log's owner can cut it
            runAsGroup: 100
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: logs, mountPath: /logs}
            - {name: logsidecar-settings, mountPath: /etc/logsidecar, readOnly: true}
      containers:
        - name: worker
          image: busybox:1.37
          command: [sh, -c, 'seq 100000 >>/logs/worker.log']
          env:
            - {name: TZ, value: UTC}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: logs, mountPath: /logs}
      volumes:
        - {name: logs, emptyDir: {}}
        - name: logsidecar-settings
          projected:
            sources: # optional, so that their absence holds up no pod
              - configMap: {name: logsidecar, optional: true}
              - secret: {name: logsidecar, optional: true}
