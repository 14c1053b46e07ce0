#!/usr/bin/env bash
# A pod writes a file, moves to the other node and reads it. Meanwhile `why` finds all healthy.
source "$INSIDE/steps/all.sh"

create_volume moving
create_pod mover moving node-1
await_running mover
write_file mover "written on node-1"
expect node-1 published_to moving
for subject in pod/mover pvc/moving pv/moving node/node-1; do
  await true mentions Attached findings "$subject" .reason
  await "" faults "$subject"
done
kubectl attachments why pod/mover

kubectl delete pod/mover
create_pod mover moving node-2
await_running mover
expect "written on node-1" read_file mover
expect node-2 published_to moving
# The pod may have had a Multi-Attach error on the way, which is no longer of interest.
await_healthy pod/mover
remove_workloads
