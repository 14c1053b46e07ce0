apiVersion: apps/v1
kind: Deployment
metadata:
  name: csi-controller
spec:
  replicas: 2
  template:
    spec:
      affinity:
        podAntiAffinity:
          # A requirement would stall a rollout in a cluster of two nodes.
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: csi-controller
