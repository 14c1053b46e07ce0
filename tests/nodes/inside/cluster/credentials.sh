#!/usr/bin/env bash
# The cluster's keys, certificates and kubeconfigs, in the current folder. Needs addresses.sh.

# certify NAME SUBJECT [OPTION...]
certify() {
  openssl ecparam -name prime256v1 -genkey -noout -out "$1.key"
  openssl req -x509 -key "$1.key" -out "$1.crt" -days 30 -subj "$2" "${@:3}"
}

# issue NAME SUBJECT [OPTION...]
issue() {
  certify "$@" -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE
}

# write_kubeconfig NAME SUBJECT
write_kubeconfig() {
  issue "$1" "$2"
  cat >"$1.kubeconfig" <<KUBECONFIG
apiVersion: v1
kind: Config
clusters: [{ name: nodes, cluster: { server: "https://$API_SERVER", certificate-authority: $PWD/ca.crt } }]
users: [{ name: $1, user: { client-certificate: $PWD/$1.crt, client-key: $PWD/$1.key } }]
contexts: [{ name: nodes, context: { cluster: nodes, user: $1 } }]
current-context: nodes
KUBECONFIG
}
