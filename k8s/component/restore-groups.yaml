# Undoes gather-groups.yaml.
apiVersion: builtin
kind: PatchTransformer
metadata: {name: restore-groups}
target: {group: ray.io, kind: "Ray(Cluster|Job|CronJob|Service)", labelSelector: logsidecar/inject!=false}
patch: |-
  - {op: remove, path: /groups/-1}
  - {op: move, from: /groups/0, path: /cluster/headGroupSpec}
  - {op: move, from: /groups, path: /cluster/workerGroupSpecs}
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: restore-raycluster}
target: {group: ray.io, kind: "RayCluster", labelSelector: logsidecar/inject!=false}
patch: |-
  - {op: move, from: /cluster, path: /spec}
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: restore-rayjob}
target: {group: ray.io, kind: "RayJob", labelSelector: logsidecar/inject!=false}
patch: |-
  - {op: move, from: /cluster, path: /spec/rayClusterSpec}
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: restore-rayservice}
target: {group: ray.io, kind: "RayService", labelSelector: logsidecar/inject!=false}
patch: |-
  - {op: move, from: /cluster, path: /spec/rayClusterConfig}
---
apiVersion: builtin
kind: PatchTransformer
metadata: {name: restore-raycronjob}
target: {group: ray.io, kind: "RayCronJob", labelSelector: logsidecar/inject!=false}
patch: |-
  - {op: move, from: /cluster, path: /spec/jobTemplate/rayClusterSpec}
