apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: writer
spec:
  accessModes: [ReadWriteOnce]
  storageClassName: csi-hostpath
  resources:
    requests:
      storage: 1Mi
---
apiVersion: v1
kind: Pod
metadata:
  name: writer
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: writer
      image: busybox:1.37
      command: [sh, -ec, "echo 'Written to an attached volume.' >/data/proof; exec tail -f /dev/null"]
      readinessProbe:
        exec:
          command: [test, -s, /data/proof]
        periodSeconds: 1
      volumeMounts:
        - name: data
          mountPath: /data
  volumes:
    - name: data
      persistentVolumeClaim:
        claimName: writer
