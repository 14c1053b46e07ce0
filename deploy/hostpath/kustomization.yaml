# A working example for a cluster of one node: the attacher beside the hostpath driver, which is made for tests.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - storage.yaml
  - controller
