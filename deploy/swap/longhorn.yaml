# Longhorn creates the attacher's Deployment itself, from an environment variable. An overlay's `images` can reach
# either all variables or none, so the image stands in an annotation, and the variable refers to that.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: longhorn-driver-deployer
spec:
  template:
    metadata:
      annotations:
        csi-attacher-image: csi-attacher:dev
    spec:
      containers:
        - name: longhorn-driver-deployer
          env:
            - name: CSI_ATTACHER_IMAGE
              value: null
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['csi-attacher-image']
