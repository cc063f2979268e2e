apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: example
spec:
  entrypoint: python -c "import ray; ray.get(ray.remote(lambda:print('hello')).remote())"
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 60 # time for a sink that is behind; the volumes go with the cluster
  submitterPodTemplate: # only here to meet the restricted Pod Security Standard
    spec:
      restartPolicy: Never
      securityContext:
        runAsUser: 1000
        runAsGroup: 100
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submitter
          image: rayproject/ray:2.61.0
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
  rayClusterSpec:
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
