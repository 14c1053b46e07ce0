#!/usr/bin/env bash
# Runs a command as an unused user ID that is root only in namespaces of its own.
#
# A kubelet that is really root rewrites sysctls and cgroups, and deletes files. In here it can change nothing of the
# machine's and has no route out. All that it writes is in memory, and ends with the command.

readonly ID_COUNT=65536
# systemd assigns nothing in this range.
readonly FIRST_FREE_ID=$((0x70000000)) FREE_BLOCKS=4000

cannot_contain() {
  refuse "This machine cannot contain a container runtime, so none was started: $*"
}

ids_in_use() {
  getent passwd | cut -d: -f3
  getent group | cut -d: -f3
  ps -e -o uid=
}

is_unused_block() {
  ids_in_use | cat - /etc/sub[ug]id 2>/dev/null | awk -F: -v first="$1" -v count="$ID_COUNT" '
    { start = NF > 1 ? $2 : $1 + 0; size = NF > 1 ? $3 : 1 }
    start < first + count && start + size > first { used = 1 }
    END { print used ? "no" : "yes" }' | grep --quiet yes
}

unused_block() {
  local first _
  for _ in {1..20}; do
    first=$((FIRST_FREE_ID + RANDOM % FREE_BLOCKS * ID_COUNT))
    if is_unused_block "$first"; then echo "$first" && return; fi
  done
  cannot_contain "no block of user IDs is free."
}

# The first of the IDs that FILE grants to this user.
subordinate_block() {
  awk -F: -v name="$(id -un)" -v id="$EUID" -v count="$ID_COUNT" \
    '($1 == name || $1 == id) && $3 >= count { print $2; found = 1; exit } END { exit !found }' "$1" ||
    cannot_contain "$1 does not grant $ID_COUNT IDs to $(id -un)."
}

# The caller's own ID stays unmapped, so that the caller's files are out of reach too.
map_ids() {
  if ((EUID == 0)); then
    echo "0 $first_uid $ID_COUNT" >"/proc/$1/uid_map" && echo "0 $first_gid $ID_COUNT" >"/proc/$1/gid_map"
  else
    newuidmap "$1" 0 "$first_uid" "$ID_COUNT" && newgidmap "$1" 0 "$first_gid" "$ID_COUNT"
  fi
}

# A second Ctrl-C must not cut the cleaning up short.
ignore_signals() {
  trap '' HUP INT TERM
}

# Makes the folder $work, which contained commands can read as /mnt/host, and refuses unless one can run.
prepare_containment() {
  [[ $(uname) == Linux ]] || cannot_contain "it does not run Linux."
  need unshare=util-linux nsenter=util-linux setpriv=util-linux ip=iproute2 ps=procps
  if ((EUID == 0)); then
    first_uid=$(unused_block)
    first_gid=$first_uid
    unprivileged=(setpriv --reuid="$first_uid" --regid="$first_gid" --clear-groups)
  else
    need newuidmap=uidmap
    first_uid=$(subordinate_block /etc/subuid)
    first_gid=$(subordinate_block /etc/subgid)
    unprivileged=()
  fi
  "${unprivileged[@]}" unshare --user true || cannot_contain "unprivileged users may not create user namespaces."

  contained=
  work=$(mktemp --directory --tmpdir csi-attacher-nodes.XXXXXX)
  trap 'ignore_signals; end_containment; rm -rf "$work"' EXIT
  trap 'ignore_signals; exit 130' HUP INT TERM
  cp -r tests/nodes/{inside,lib} "$work"
  contain true || cannot_contain "the namespaces could not be set up. Can every user reach $work?"
}

# Runs in the new user namespace, with capabilities but no ID yet.
become_root() {
  local _
  for _ in {1..200}; do
    [[ $(</proc/self/gid_map) ]] && break
    sleep 0.05
  done
  exec setpriv --reuid=0 --regid=0 --clear-groups --inh-caps=-all --pdeathsig=KILL \
    unshare --mount --pid --net --cgroup --ipc --uts --fork --kill-child --mount-proc inside/init "$@"
}

# Starts COMMAND in the background, with no terminal and none of the caller's environment.
start_contained() {
  chmod -R a+rX "$work"
  env --ignore-environment --chdir="$work" PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    setsid "${unprivileged[@]}" unshare --user --keep-caps \
    bash -c "$(declare -f become_root); become_root \"\$@\"" contained "$@" &
  contained=$!
  while [[ /proc/$contained/ns/user -ef /proc/self/ns/user ]]; do sleep 0.05; done
  map_ids "$contained" || cannot_contain "the IDs from $first_uid on could not be mapped."
}

await_contained() {
  local status=0
  wait "$contained" || status=$?
  contained=
  return "$status"
}

contain() {
  start_contained "$@"
  await_contained
}

# The machine's ID for the first process inside. Until that starts, its parent has other children.
contained_init() {
  ps --ppid "$contained" -o pid=,pidns= |
    awk -v outside="$(stat --dereference --format=%i /proc/self/ns/pid)" '$2 != outside && $2 != "-" { print $1 }' | grep .
}

# The first process of a PID namespace is the last to go, so nothing is left once its parent has ended.
end_containment() {
  [[ $contained ]] || return 0
  local init
  init=$(contained_init) || true
  kill -KILL "${init:-$contained}" 2>/dev/null || true
  await_contained 2>/dev/null || true
}
