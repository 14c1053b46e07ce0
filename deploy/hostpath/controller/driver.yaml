apiVersion: apps/v1
kind: Deployment
metadata:
  name: csi-controller
spec:
  # Two drivers would share one socket and one state file.
  strategy:
    type: Recreate
  template:
    spec:
      # Mounting takes root, and then only root may open the driver's socket. The attacher still has no capability.
      securityContext:
        runAsNonRoot: false
        runAsUser: 0
        runAsGroup: 0
      containers:
        - name: driver
          image: registry.k8s.io/sig-storage/hostpathplugin:v1.17.1
          args:
            - --endpoint=unix:///csi/csi.sock
            - --nodeid=$(NODE)
            - --statedir=/data
            - --enable-attach
          env:
            - name: NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          securityContext:
            privileged: true
          volumeMounts:
            - { name: socket, mountPath: /csi }
            - { name: data, mountPath: /data }
            - { name: devices, mountPath: /dev }
            - { name: pods, mountPath: /var/lib/kubelet/pods, mountPropagation: Bidirectional }
            - { name: plugins, mountPath: /var/lib/kubelet/plugins, mountPropagation: Bidirectional }
        - name: registrar
          image: registry.k8s.io/sig-storage/csi-node-driver-registrar:v2.17.0
          args:
            - --csi-address=/csi/csi.sock
            - --kubelet-registration-path=/var/lib/kubelet/plugins/csi-hostpath/csi.sock
          volumeMounts:
            - { name: socket, mountPath: /csi }
            - { name: registry, mountPath: /registration }
        - name: provisioner
          image: registry.k8s.io/sig-storage/csi-provisioner:v6.3.0
          args:
            - --csi-address=/csi/csi.sock
          volumeMounts:
            - { name: socket, mountPath: /csi }
      volumes:
        # The kubelet calls this driver too, so its socket moves to the node.
        - name: socket
          emptyDir: null
          hostPath: { path: /var/lib/kubelet/plugins/csi-hostpath, type: DirectoryOrCreate }
        - name: data
          hostPath: { path: /var/lib/csi-hostpath-data, type: DirectoryOrCreate }
        - name: devices
          hostPath: { path: /dev, type: Directory }
        - name: pods
          hostPath: { path: /var/lib/kubelet/pods, type: Directory }
        - name: plugins
          hostPath: { path: /var/lib/kubelet/plugins, type: Directory }
        - name: registry
          hostPath: { path: /var/lib/kubelet/plugins_registry, type: Directory }
