# What is added to each Ray pod. This object itself is never sent to the cluster.
apiVersion: logsidecar/v1
kind: Additions
metadata:
  name: logsidecar
  annotations:
    config.kubernetes.io/local-config: "true"
sidecar:
  name: logsidecar
  image: logsidecar:0.3.0
  restartPolicy: Always # a native sidecar: it starts before Ray and stops after it
  env:
    - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
    - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
    - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
    - {name: CLUSTER, valueFrom: {fieldRef: {fieldPath: "metadata.labels['ray.io/cluster']"}}}
    - {name: GROUP, valueFrom: {fieldRef: {fieldPath: "metadata.labels['ray.io/group']"}}}
    - name: LOGSIDECAR_LABELS
      value: pod=$(POD),namespace=$(NAMESPACE),node=$(NODE),cluster=$(CLUSTER),group=$(GROUP)
    - {name: LOGSIDECAR_SETTINGS_FROM, value: /etc/logsidecar} # which wins over these
    - {name: LOGSIDECAR_DIR, value: /tmp/ray}
    - {name: LOGSIDECAR_DISK_BYTES, value: 2GiB}
    - {name: LOGSIDECAR_WHEN_FULL, value: drop-oldest}
    - {name: LOGSIDECAR_WHEN_SINK_INVALID, value: outage}
    - {name: LOGSIDECAR_DRAIN_UNTIL_KILLED, value: "true"}
    - {name: LOGSIDECAR_TERMINATION_LOG, value: /dev/termination-log}
    - {name: LOGSIDECAR_LISTEN, value: ":9464"}
    - {name: TZ, value: UTC} # set on Ray too, whose time stamps carry no zone
  ports:
    - {name: log-metrics, containerPort: 9464}
  livenessProbe: # no readiness or start-up probe: Ray must not wait for its logs
    httpGet: {path: /healthz, port: 9464}
    periodSeconds: 30
    timeoutSeconds: 10
    failureThreshold: 5
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {cpu: 100m, memory: 128Mi}
  securityContext:
    runAsUser: 1000 # Ray's: only a log's owner can cut it
    runAsGroup: 100
    runAsNonRoot: true
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    capabilities: {drop: [ALL]}
    seccompProfile: {type: RuntimeDefault}
  terminationMessagePolicy: FallbackToLogsOnError
  volumeMounts:
    - {name: ray-logs, mountPath: /tmp/ray}
    - {name: logsidecar-settings, mountPath: /etc/logsidecar, readOnly: true}
# No sizeLimit, which evicts: /tmp/ray also holds runtime environments and spilled objects.
volume: {name: ray-logs, emptyDir: {}}
# The sink and its credentials. The kubelet passes each edit of them on to running pods.
settingsVolume:
  name: logsidecar-settings
  projected:
    sources: # optional, so that their absence holds up no pod
      - configMap: {name: logsidecar, optional: true}
      - secret: {name: logsidecar, optional: true}
rotationOff: {name: RAY_ROTATION_MAX_BYTES, value: "0"}
