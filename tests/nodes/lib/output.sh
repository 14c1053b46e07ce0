#!/usr/bin/env bash
# Progress, and refusals of a command line or a machine.

say() {
  printf '\n== %s\n' "$*" >&2
}

# For a wrong command line, or a machine that lacks something.
refuse() {
  echo "$*" >&2
  exit 2
}

# need PROGRAM=PACKAGE...
need() {
  local pair missing=()
  for pair; do
    command -v "${pair%=*}" >/dev/null || missing+=("${pair%=*} (Debian's package ${pair#*=})")
  done
  ((${#missing[@]} == 0)) || refuse "$(printf 'Missing: %s\n' "${missing[@]}")"
}

# existing FOLDER OPTION PATH: the absolute form of an option's PATH, which is relative to FOLDER.
existing() {
  [[ ${3:-} ]] || refuse "$2 needs a value."
  (cd "$1" && realpath --canonicalize-existing --quiet -- "$3") || refuse "$2: $3 does not exist."
}
