# Draining a node detaches its volumes, so that is the worst time to be without an attacher.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: csi-controller
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: csi-controller
