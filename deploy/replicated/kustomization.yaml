# A leader and a standby, on different nodes if there are any. Only for a driver whose replicas all reach the same
# back end, such as a cloud's API or a storage array. An overlay adds the driver's container, as for ../sidecar.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: default
resources:
  - ../sidecar
  - disruption-budget.yaml
patches:
  - path: replicas.yaml
