#!/usr/bin/env bash
# A driver's refusal to attach reaches the pod, the claim and `why`, and the attacher retries.
source "$INSIDE/steps/all.sh"

readonly ERROR="the array is offline"

inject_fault publish refused "$ERROR"
create_volume refused
create_pod refused refused node-1
await true mentions "rpc error: code = Internal desc = $ERROR" events pod/refused FailedAttachVolume
# This one is the attacher's own, which deploy/rbac/events allows.
await true mentions "$ERROR" kubectl events --for=pvc/refused
await_cause pod/refused AttachFailed "$ERROR"

clear_fault publish refused
await_running refused
await_healthy pod/refused
remove_workloads
