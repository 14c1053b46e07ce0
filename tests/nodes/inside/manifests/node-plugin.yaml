apiVersion: storage.k8s.io/v1
kind: CSIDriver
metadata:
  name: example.csi.test
spec:
  attachRequired: true
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: csi-node
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: csi-node
  template:
    metadata:
      labels:
        app.kubernetes.io/name: csi-node
    spec:
      containers:
        - name: driver
          image: localhost/example-driver:local
          args:
            - --name=example.csi.test
            - --socket=/var/lib/kubelet/plugins/example.sock
            - --storage=/storage
            - --node-id=id-$(NODE)
            # The kubelet sends this path, escaped, as the HTTP authority. tonic takes escapes only before an @.
            - --registration-socket=/var/lib/kubelet/plugins_registry/example@localhost
          env:
            - name: NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          securityContext:
            privileged: true
          volumeMounts:
            - { name: kubelet, mountPath: /var/lib/kubelet, mountPropagation: Bidirectional }
            - { name: storage, mountPath: /storage }
      volumes:
        - name: kubelet
          hostPath: { path: /var/lib/kubelet, type: Directory }
        - name: storage
          hostPath: { path: /mnt/storage, type: Directory }
