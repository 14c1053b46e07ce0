#!/usr/bin/env bash
# The attacher runs as a pod, with in-cluster credentials, the kubelet's probes and one leader.
source "$INSIDE/steps/all.sh"

# passes POD PROBE: prints whether the kubelet counts a success of the attacher's probe.
passes() {
  kubectl get --raw "/api/v1/nodes/$(field "$1" .spec.nodeName)/proxy/metrics/probes" |
    mentions "probe_type=\"$2\",result=\"successful\"" grep "^prober_probe_total{container=\"csi-attacher\".*\"${1#pod/}\""
}

await_replicas
for replica in $(replicas); do
  await true passes "$replica" Liveness
  await true passes "$replica" Readiness
  expect 0 container "$replica" csi-attacher restartCount
done
await 1 metric "$(leader)" leader_election_master_status
expect 0 metric "$(standby)" leader_election_master_status

renewed=$(field "$LEASE" .spec.renewTime)
await false mentions "$renewed" field "$LEASE" .spec.renewTime
kubectl logs "$(leader)" --container=csi-attacher --tail=10
