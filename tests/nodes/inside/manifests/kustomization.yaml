# What a user writes: deploy/ as it is, with a driver.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: default
resources:
  - ../../deploy/replicated
  - node-plugin.yaml
components:
  - ../../deploy/rbac/events
patches:
  - path: controller.yaml
