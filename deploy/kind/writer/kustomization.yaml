# A pod that is ready once it has written to a volume of the hostpath example.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: default
resources:
  - writer.yaml
