#!/usr/bin/env bash
# The leader's driver is killed, and then the next leader's. No attacher restarts, and the first attaches again.
source "$INSIDE/steps/all.sh"

# restart_driver POD
restart_driver() {
  local restarts id
  restarts=$(container "$1" driver restartCount)
  id=$(container "$1" driver containerID)
  on-node "$(field "$1" .spec.nodeName)" ctr --namespace k8s.io tasks kill --signal KILL "${id#containerd://}"
  await $((restarts + 1)) container "$1" driver restartCount
  await 1 metric "$1" csi_attacher_driver_connected
}

await_replicas
first=$(leader)
second=$(standby)
restart_driver "$first"
await "$second" leader
restart_driver "$second"
await "$first" leader

create_volume patient
create_pod patient patient node-1
await_running patient
expect "$first" leader
for replica in "$first" "$second"; do
  expect 0 container "$replica" csi-attacher restartCount
done
remove_workloads
