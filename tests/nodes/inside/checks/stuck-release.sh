#!/usr/bin/env bash
# A volume first does not unmount and then does not detach. `why` names each in turn to the pod that waits for it.
source "$INSIDE/steps/all.sh"

readonly ERROR="the array is busy"

create_volume stuck
create_pod leaver stuck node-1
await_running leaver
inject_fault unstage stuck "the target is busy"
inject_fault unpublish stuck "$ERROR"
kubectl delete pod/leaver
create_pod follower stuck node-2
await_cause pod/follower HeldByMount "held by node node-1, where no pod uses it; still mounted there"

clear_fault unstage stuck
await_cause pod/follower DetachFailed "$ERROR"
expect node-1 published_to stuck

clear_fault unpublish stuck
await_running follower
await_healthy pod/follower
remove_workloads
