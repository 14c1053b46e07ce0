#!/usr/bin/env bash
# Volumes of the example driver, and pods that use them.

create_volume() {
  kubectl create --filename - <<YAML
apiVersion: v1
kind: PersistentVolume
metadata: { name: $1, labels: { check: workload } }
spec:
  accessModes: [ReadWriteOnce]
  capacity: { storage: 1Mi }
  claimRef: { namespace: default, name: $1 }
  csi: { driver: example.csi.test, volumeHandle: $1 }
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: { name: $1, labels: { check: workload } }
spec:
  accessModes: [ReadWriteOnce]
  resources: { requests: { storage: 1Mi } }
  volumeName: $1
YAML
  await Bound field "pvc/$1" .status.phase
}

# pod_spec VOLUME NODE: prints it as JSON.
pod_spec() {
  jq --null-input --compact-output --arg volume "$1" --arg node "$2" '{
    nodeSelector: { "kubernetes.io/hostname": $node },
    terminationGracePeriodSeconds: 1,
    containers: [{
      name: "main",
      image: "localhost/busybox:local",
      command: ["sleep", "inf"],
      volumeMounts: [{ name: "data", mountPath: "/data" }]
    }],
    volumes: [{ name: "data", persistentVolumeClaim: { claimName: $volume } }]
  }'
}

# create_pod NAME VOLUME NODE [FILTER]: the jq filter changes the pod's spec.
create_pod() {
  kubectl create --filename - <<YAML
apiVersion: v1
kind: Pod
metadata: { name: $1, labels: { check: workload } }
spec: $(pod_spec "$2" "$3" | jq --compact-output "${4:-.}")
YAML
}

await_running() {
  await Running field "pod/$1" .status.phase
}

# write_file POD TEXT
write_file() {
  kubectl exec "$1" -- sh -c "echo '$2' >/data/file"
}

read_file() {
  kubectl exec "$1" -- cat /data/file
}

other_node() {
  if [[ $1 == node-1 ]]; then echo node-2; else echo node-1; fi
}

# The storage system's own word on which node has the volume.
published_to() {
  readlink "/mnt/storage/published/$1" | sed 's/^id-//'
}

# inject_fault publish|unpublish|stage|unstage VOLUME MESSAGE
inject_fault() {
  mkdir -p "/mnt/storage/faults/$1"
  echo "$3" >"/mnt/storage/faults/$1/$2"
}

# clear_fault CALL VOLUME
clear_fault() {
  rm "/mnt/storage/faults/$1/$2"
}

# Every volume must be detached, and then be let go by the attacher's finalizer.
remove_workloads() {
  kubectl delete deployments,pods,pvc,pv,configmaps --selector=check=workload --wait=false
  await "" kubectl get pods,pvc,pv --selector=check=workload --output=name
  await "" kubectl get volumeattachments --output=name
  expect "" find /mnt/storage -type l
}
