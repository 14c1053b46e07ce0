#!/usr/bin/env bash
# The leader's pod is deleted. Another replica takes over, and moves what the first had attached.
source "$INSIDE/steps/all.sh"

await_replicas
create_volume inherited
create_pod before inherited node-1
await_running before
write_file before "attached by the first leader"

first=$(leader)
began=$SECONDS
kubectl delete "$first" pod/before
grace=$(field deployment/csi-controller .spec.template.spec.terminationGracePeriodSeconds)
((SECONDS - began < grace)) || fail "the leader had to be killed, so it does not end on SIGTERM"

create_pod after inherited node-2
await_running after
expect "attached by the first leader" read_file after
[[ $(leader) != "$first" ]] || fail "the deleted pod still holds the Lease"
expect 1 metric "$(leader)" leader_election_master_status
remove_workloads
await_replicas
