apiVersion: v1
kind: ServiceAccount
metadata:
  name: csi-attacher
