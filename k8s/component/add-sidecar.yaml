# In a path, [key=value] is an unanchored regular expression, so a plain TZ would also hit MY_TZ.
# An entry that is missing is made with the expression as its key and must then match it, which is
# what `|\$` is for. The whole entry is overwritten next.
apiVersion: builtin
kind: ReplacementTransformer
metadata: {name: add-sidecar}
replacements:
  - source: {kind: Additions, name: logsidecar, fieldPath: sidecar}
    targets:
      - select: {group: ray.io, labelSelector: logsidecar/inject!=false}
        fieldPaths: ['groups.*.template.spec.initContainers.[name=^logsidecar$|\$]']
        options: {create: true}
  - source: {kind: Additions, name: logsidecar, fieldPath: rotationOff}
    targets:
      - select: {group: ray.io, labelSelector: logsidecar/inject!=false}
        fieldPaths: ['groups.*.template.spec.containers.0.env.[name=^RAY_ROTATION_MAX_BYTES$|\$]']
        options: {create: true}
  - source: {kind: Additions, name: logsidecar, fieldPath: "sidecar.env.[name=TZ]"}
    targets:
      - select: {group: ray.io, labelSelector: logsidecar/inject!=false}
        fieldPaths:
          - 'groups.*.template.spec.containers.0.env.[name=^TZ$|\$]'
          - 'cluster.autoscalerOptions.env.[name=^TZ$|\$]' # unused while autoscaling is off
        options: {create: true}
  - source: {kind: Additions, name: logsidecar, fieldPath: sidecar.volumeMounts.0}
    targets:
      - select: {group: ray.io, labelSelector: logsidecar/inject!=false}
        fieldPaths:
          - 'groups.*.template.spec.containers.0.volumeMounts.[mountPath=^/tmp/ray/?$|\$]'
          - 'cluster.autoscalerOptions.volumeMounts.[mountPath=^/tmp/ray/?$|\$]'
        options: {create: true}
  - source: {kind: Additions, name: logsidecar, fieldPath: volume.name}
    targets:
      # Whatever else mounted /tmp/ray follows Ray to that volume.
      - select: {group: ray.io, labelSelector: logsidecar/inject!=false}
        fieldPaths:
          - 'groups.*.template.spec.containers.*.volumeMounts.[mountPath=^/tmp/ray/?$].name'
          - 'groups.*.template.spec.initContainers.*.volumeMounts.[mountPath=^/tmp/ray/?$].name'
      # A volume of that name stays as it is. A missing one is made with a `|` left in its name,
      # by which the last step finds it.
      - select: {group: ray.io, labelSelector: logsidecar/inject!=false}
        fieldPaths: ['groups.*.template.spec.volumes.[name=^ray-logs$|\$].name']
        options: {create: true, delimiter: "|", index: 0}
  - source: {kind: Additions, name: logsidecar, fieldPath: volume}
    targets:
      - select: {group: ray.io, labelSelector: logsidecar/inject!=false}
        fieldPaths: ['groups.*.template.spec.volumes.[name=\|]']
  - source: {kind: Additions, name: logsidecar, fieldPath: settingsVolume}
    targets:
      - select: {group: ray.io, labelSelector: logsidecar/inject!=false}
        fieldPaths: ['groups.*.template.spec.volumes.[name=^logsidecar-settings$|\$]']
        options: {create: true}
