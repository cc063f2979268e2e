# A cluster as people have them: each group is awkward in its own way.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: mine
spec:
  rayVersion: "2.61.0"
  headGroupSpec:
    rayStartParams: {num-cpus: "0"}
    template:
      spec:
        containers:
          - name: ray-head
            image: rayproject/ray:2.61.0
  workerGroupSpecs:
    - groupName: rotating
      replicas: 2
      template:
        spec:
          initContainers:
            - {name: logsidecar-warm-up, image: busybox}
          containers:
            - name: ray-worker
              image: rayproject/ray:2.61.0
              env:
                - {name: MY_TZ, value: Asia/Tokyo}
                - {name: RAY_ROTATION_MAX_BYTES, value: "104857600"}
                - {name: OLD_RAY_ROTATION_MAX_BYTES, value: "5"}
              volumeMounts:
                - {name: old-ray-logs, mountPath: /tmp/ray-data}
          volumes:
            - {name: old-ray-logs, emptyDir: {}}
    - groupName: other-volume
      template:
        spec:
          initContainers:
            - name: prepare
              image: busybox
              volumeMounts:
                - {name: log-volume, mountPath: /tmp/ray}
          containers:
            - name: ray-worker
              image: rayproject/ray:2.61.0
              env:
                - name: RAY_ROTATION_MAX_BYTES
                  valueFrom: {configMapKeyRef: {name: ray, key: rotation}}
                - {name: TZ, value: Europe/Paris}
              volumeMounts:
                - {name: log-volume, mountPath: /tmp/ray/}
            - name: fluent-bit
              image: fluent/fluent-bit
              volumeMounts:
                - {name: log-volume, mountPath: /tmp/ray, readOnly: true}
            - {name: proxy, image: envoyproxy/envoy}
          volumes:
            - {name: log-volume, emptyDir: {}}
    - groupName: own-disk
      template:
        spec:
          containers:
            - name: ray-worker
              image: rayproject/ray:2.61.0
              volumeMounts:
                - {name: ray-logs, mountPath: /tmp/ray}
          volumes:
            - {name: ray-logs, persistentVolumeClaim: {claimName: scratch}}
