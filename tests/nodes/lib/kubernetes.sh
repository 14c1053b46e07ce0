#!/usr/bin/env bash
# Finds Kubernetes' programs, and installs them if need be.

readonly KUBERNETES_VERSION=${KUBERNETES_VERSION:-1.34.3}
readonly KUBERNETES_PROGRAMS=(etcd kube-apiserver kube-controller-manager kube-scheduler kubelet kubectl)

install_kubernetes() {
  [[ -e $1/complete ]] && return
  command -v micromamba >/dev/null ||
    refuse "Install micromamba, or set KUBERNETES_BIN to a folder with ${KUBERNETES_PROGRAMS[*]}."
  say "Installing Kubernetes $KUBERNETES_VERSION, once, into $1"
  rm -rf "$1"
  micromamba create --quiet --yes --override-channels --channel=conda-forge --prefix "$1" \
    kubernetes-{server,node,client}="$KUBERNETES_VERSION" etcd=3.4.16
  touch "$1/complete"
}

copy_kubernetes_to() {
  local folder=${KUBERNETES_BIN:-} cache=${XDG_CACHE_HOME:-$HOME/.cache}/csi-attacher program
  if [[ -z $folder ]]; then
    mkdir -p "$cache"
    { flock 9 && install_kubernetes "$cache/nodes-$KUBERNETES_VERSION"; } 9>"$cache/nodes.lock"
    folder=$cache/nodes-$KUBERNETES_VERSION/bin
  fi
  for program in "${KUBERNETES_PROGRAMS[@]}"; do
    [[ -x $folder/$program ]] || refuse "$folder has no $program."
    cp "$folder/$program" "$1"
  done
}
