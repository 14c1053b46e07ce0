#!/usr/bin/env bash
# The leader's node dies with a volume. The taint that `why` advises frees it for the other node.
source "$INSIDE/steps/all.sh"

await_replicas
dead=$(field "$(leader)" .spec.nodeName)
survivor=$(other_node "$dead")
create_volume stranded
create_pod victim stranded "$dead"
await_running victim
write_file victim "written before the power failed"

kill-node "$dead"
await_cause pod/victim NodeNotReady "node $dead"
# Kubernetes would do this after five minutes, and a Deployment would then make the new pod.
kubectl delete pod/victim --wait=false
create_pod heir stranded "$survivor"
await true mentions "Multi-Attach error" events pod/heir FailedAttachVolume
await_cause pod/heir HeldByDeadNode "for pod default/victim (Terminating); still mounted there"
expect "$dead" published_to stranded

follow_advice pod/heir "kubectl taint"
await_running heir
expect "written before the power failed" read_file heir
expect "$survivor" published_to stranded
expect "$survivor" field "$(leader)" .spec.nodeName
await_healthy pod/heir

start-node "$dead"
await_cause "node/$dead" NodeStillOutOfService "node $dead: Ready, but tainted"
follow_advice "node/$dead" "kubectl taint"
await 2 field daemonset/csi-node .status.numberReady
remove_workloads

# The survivor now has both replicas. Later checks find them apart, as at the start.
await_replicas
kubectl delete "$(standby)"
await_replicas
