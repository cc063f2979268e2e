apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rayservice.yaml
components:
  - ../../component
images:
  - {name: logsidecar, newName: registry.example.com/logsidecar}
