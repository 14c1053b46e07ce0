#!/usr/bin/env bash
# `why` names the pod that keeps a volume on another node.
source "$INSIDE/steps/all.sh"

create_volume contested
create_pod holder contested node-1
await_running holder
create_pod waiter contested node-2
await true mentions "Multi-Attach error" events pod/waiter FailedAttachVolume
await_cause pod/waiter HeldByPod "held by node node-1, for pod default/holder; still mounted there"

kubectl delete pod/holder
await_running waiter
await_healthy pod/waiter
remove_workloads
