# The prefix keeps the cluster-wide roles apart from other drivers'. It must not reach the CSIDriver, hence this folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: csi-hostpath
namePrefix: hostpath-
resources:
  - ../../sidecar
  - provisioner-rbac.yaml
components:
  - ../../rbac/events
patches:
  - path: driver.yaml
