#!/usr/bin/env bash
# `why` follows a pod that lacks its claim, then a ConfigMap, then its image.
source "$INSIDE/steps/all.sh"

create_pod needy innocent node-1 '.containers[0].image = "localhost/missing:local"
  | .containers[0].volumeMounts += [{ name: "settings", mountPath: "/settings" }]
  | .volumes += [{ name: "settings", configMap: { name: "settings" } }]'
await_cause pod/needy ClaimNotFound "default/innocent"

create_volume innocent
await_cause pod/needy OtherVolumeFailed 'configmap "settings" not found'

kubectl create configmap settings
kubectl label configmap/settings check=workload
await_cause pod/needy VolumesNotTheCause "volumes are not the cause: container main waits: ImagePullBackOff"
remove_workloads
