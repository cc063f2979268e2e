# Adds the sidecar to the head and every worker group of each RayCluster, RayJob, RayCronJob and
# RayService.
#
# A strategic merge would replace the worker groups, and a JSON patch has no wildcard. Replacements
# have one, but fail on a cluster without workers. So the head and the workers are gathered into
# one list, edited there, and put back.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - sidecar.yaml
transformers:
  - gather-groups.yaml
  - add-sidecar.yaml
  - restore-groups.yaml
