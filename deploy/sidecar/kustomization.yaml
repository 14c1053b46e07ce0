# The attacher in a pod of one replica. An overlay adds the driver's container, which listens on /csi/csi.sock.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: default
resources:
  - ../rbac
  - deployment.yaml
