apiVersion: apps/v1
kind: Deployment
metadata:
  name: csi-controller
spec:
  template:
    spec:
      containers:
        - name: driver
          image: localhost/example-driver:local
          args: [--name=example.csi.test, --socket=/csi/csi.sock, --storage=/storage]
          volumeMounts:
            - { name: socket, mountPath: /csi }
            - { name: storage, mountPath: /storage }
      volumes:
        - name: storage
          hostPath: { path: /mnt/storage, type: Directory }
