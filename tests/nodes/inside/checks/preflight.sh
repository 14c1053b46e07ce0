#!/usr/bin/env bash
# `preflight` checks in a standby's pod, returns the verdict, and restarts nothing.
source "$INSIDE/steps/all.sh"

report=$(mktemp)

# preflight IMAGE [FLAG...]: prints the exit code, and keeps what was said in $report.
preflight() {
  local code=0
  kubectl attachments preflight --driver example.csi.test --image "$@" &>"$report" || code=$?
  cat "$report" >&2
  echo "$code"
}

reported() {
  expect true mentions "$1" cat "$report"
}

await_replicas
create_volume checked
create_pod checked checked node-1
await_running checked
leader=$(leader) standby=$(standby)
restarts=$(field "$standby" '.status.containerStatuses[*].restartCount')

expect 0 preflight csi-attacher:dev
reported "Safe to swap: example.csi.test"
reported "pod default/${standby#pod/}"
reported "held by ${leader#pod/}"

# The account may not read Secrets.
kubectl create --filename - <<YAML
apiVersion: v1
kind: PersistentVolume
metadata: { name: locked, labels: { check: workload } }
spec:
  accessModes: [ReadWriteOnce]
  capacity: { storage: 1Mi }
  csi:
    driver: example.csi.test
    volumeHandle: locked
    controllerPublishSecretRef: { namespace: default, name: login }
YAML
expect 3 preflight csi-attacher:dev
reported "Secret default/login"

expect 1 preflight localhost/busybox:local
reported "this attacher's image?"
expect 1 preflight localhost/absent:local
reported "cannot pull"

expect "$leader" leader
expect "$restarts" field "$standby" '.status.containerStatuses[*].restartCount'
remove_workloads
# Later checks get a pod without the container that cannot be pulled.
kubectl delete "$standby"
await_replicas
