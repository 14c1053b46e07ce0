#!/usr/bin/env bash
# Assertions for the checks.

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# expect VALUE COMMAND...: the command succeeds and prints the value.
expect() {
  local actual
  actual=$("${@:2}") || fail "'${*:2}' failed"
  [[ $actual == "$1" ]] || fail "'${*:2}' printed '$actual', and not '$1'"
}

# await VALUE COMMAND...: the command comes to print the value.
await() {
  local actual deadline=$((SECONDS + 180))
  until actual=$("${@:2}" 2>/dev/null) && [[ $actual == "$1" ]]; do
    if ((SECONDS > deadline)); then expect "$@"; fi
    sleep 1
  done
}

# mentions TEXT COMMAND...: prints whether the command's output holds the text.
mentions() {
  local output
  output=$("${@:2}") || return
  if [[ $output == *"$1"* ]]; then echo true; else echo false; fi
}

# field OBJECT JSONPATH
field() {
  kubectl get "$1" --output=jsonpath="{$2}"
}
