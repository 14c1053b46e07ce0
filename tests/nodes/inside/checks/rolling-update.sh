#!/usr/bin/env bash
# A rolling update waits for its own old pod's volume. The patch that `why` advises ends that.
source "$INSIDE/steps/all.sh"

# deploy_to NODE
deploy_to() {
  kubectl apply --filename - <<YAML
apiVersion: apps/v1
kind: Deployment
metadata: { name: rolling, labels: { check: workload } }
spec:
  selector: { matchLabels: { check: workload } }
  template:
    metadata: { labels: { check: workload } }
    spec: $(pod_spec rolling "$1")
YAML
}

create_volume rolling
deploy_to node-1
kubectl rollout status --timeout=3m deployment/rolling
deploy_to node-2
await 2 field deployment/rolling .status.replicas
new=$(kubectl get pods --selector=check=workload --field-selector=status.phase=Pending --output=name)
await_cause "$new" HeldByOldRevision "held by node node-1"

follow_advice "$new" "kubectl patch"
kubectl rollout status --timeout=3m deployment/rolling
expect node-2 published_to rolling
remove_workloads
