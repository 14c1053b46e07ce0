#!/usr/bin/env bash
# `why` sees that no attacher runs. What waited meanwhile is attached once one does.
source "$INSIDE/steps/all.sh"

kubectl scale --replicas=0 deployment/csi-controller
await 0 count_replicas
create_volume unserved
create_pod unserved unserved node-1
await_cause pod/unserved AttacherDown "no live attacher"

kubectl scale --replicas=2 deployment/csi-controller
await_running unserved
await_healthy pod/unserved
remove_workloads
await_replicas
