# Moves the head and the worker groups, wherever each kind keeps them, to the list /groups.
apiVersion: builtin
kind: PatchTransformer
metadata: {name: lift-raycluster}
target: {group: ray.io, kind: "RayCluster", labelSelector: logsidecar/inject!=false}
patch: |-
  - {op: move, from: /spec, path: /cluster}
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: lift-rayjob}
target: {group: ray.io, kind: "RayJob", labelSelector: logsidecar/inject!=false}
patch: |-
  - {op: move, from: /spec/rayClusterSpec, path: /cluster}
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: lift-rayservice}
target: {group: ray.io, kind: "RayService", labelSelector: logsidecar/inject!=false}
patch: |-
  - {op: move, from: /spec/rayClusterConfig, path: /cluster}
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: lift-raycronjob}
target: {group: ray.io, kind: "RayCronJob", labelSelector: logsidecar/inject!=false}
patch: |-
  - {op: move, from: /spec/jobTemplate/rayClusterSpec, path: /cluster}
---
# A last, empty group. It makes the list if there is none, and gives every step something to match.
apiVersion: builtin
kind: ReplacementTransformer
metadata: {name: add-placeholder}
replacements:
  - source: {kind: Additions, name: logsidecar, fieldPath: metadata.name}
    targets:
      - select: {group: ray.io, labelSelector: logsidecar/inject!=false}
        fieldPaths: ["cluster.workerGroupSpecs.[placeholder=logsidecar].placeholder"]
        options: {create: true}
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: gather-groups}
target: {group: ray.io, kind: "Ray(Cluster|Job|CronJob|Service)", labelSelector: logsidecar/inject!=false}
patch: |-
  - {op: move, from: /cluster/workerGroupSpecs, path: /groups}
  - {op: move, from: /cluster/headGroupSpec, path: /groups/0}
