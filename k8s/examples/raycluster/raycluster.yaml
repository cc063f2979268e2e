apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: example
spec:
  rayVersion: "2.61.0"
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        terminationGracePeriodSeconds: 60 # shared: Ray stops, then the sidecar drains
        securityContext:
          runAsUser: 1000
          runAsGroup: 100
          runAsNonRoot: true
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: ray-head
            image: rayproject/ray:2.61.0
            resources:
              requests: {cpu: "1", memory: 4Gi}
              limits: {cpu: "1", memory: 4Gi}
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
  workerGroupSpecs:
    - groupName: workers
      replicas: 1
      minReplicas: 1
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          terminationGracePeriodSeconds: 60 # shared: Ray stops, then the sidecar drains
          securityContext:
            runAsUser: 1000
            runAsGroup: 100
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: ray-worker
              image: rayproject/ray:2.61.0
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {cpu: "1", memory: 2Gi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
