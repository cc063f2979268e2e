# inject.yaml in the API version that Kubernetes serves by default from 1.36 on.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - inject.yaml
patches:
  - target: {group: admissionregistration.k8s.io}
    patch: |-
      - {op: replace, path: /apiVersion, value: admissionregistration.k8s.io/v1}
