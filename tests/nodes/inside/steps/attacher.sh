#!/usr/bin/env bash
# Questions about the attacher's pods.

readonly LEASE=lease/external-attacher-leader-example-csi-test

replicas() {
  kubectl get pods --selector=app.kubernetes.io/name=csi-controller --output=name
}

leader() {
  echo "pod/$(field "$LEASE" .spec.holderIdentity)"
}

standby() {
  replicas | grep -vx "$(leader)"
}

# container POD NAME FIELD: a field of the container's status.
container() {
  field "$1" ".status.containerStatuses[?(@.name=='$2')].$3"
}

# metric POD NAME: a metric of the attacher in the pod, summed over its labels.
metric() {
  kubectl get --raw "/api/v1/namespaces/default/pods/${1#pod/}:8080/proxy/metrics" |
    awk -v name="$2" '$0 ~ "^" name "[ {]" { sum += $NF } END { print sum }'
}

await_replicas() {
  await 2 field deployment/csi-controller .status.readyReplicas
  await 2 count_replicas
}

count_replicas() {
  replicas | wc -l
}
