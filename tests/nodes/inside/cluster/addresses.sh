#!/usr/bin/env bash
# The cluster's network: a bridge with the control plane and the nodes, and behind each node its pods.

export BRIDGE=nodes GATEWAY=10.99.0.254
# No kube-proxy runs. The API server listens on its Service's own address, so pods reach it all the same.
export SERVICES=10.96.0.0/24 API_SERVER=10.96.0.1

node_address() {
  echo "10.99.0.${1#node-}"
}

pod_subnet() {
  echo "10.244.${1#node-}.0/24"
}
