# What the attacher needs, and no more. Set `namespace` to your driver's in an overlay, and add the components
# `events` and `secrets` as you need them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: default
resources:
  - service-account.yaml
  - volumes.yaml
  - leader-election.yaml
