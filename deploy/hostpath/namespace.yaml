apiVersion: v1
kind: Namespace
metadata:
  name: csi-hostpath
  labels:
    # The driver mounts volumes on the node.
    pod-security.kubernetes.io/enforce: privileged
