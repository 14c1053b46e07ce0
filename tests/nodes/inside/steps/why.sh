#!/usr/bin/env bash
# What `kubectl attachments why` says.

# findings SUBJECT FILTER: puts each finding about the subject through a jq filter.
findings() {
  kubectl attachments why "$1" --output=json | jq --raw-output ".. | objects | select(.severity) | $2"
}

# cause SUBJECT FIELD
cause() {
  findings "$1" "select(.severity == \"cause\") | .$2" | sort --unique
}

# await_cause SUBJECT REASON TEXT: the only cause comes to be of this kind, and to hold the text.
await_cause() {
  await "$2" cause "$1" reason
  await true mentions "$3" cause "$1" message
  kubectl attachments why "$1"
}

# follow_advice SUBJECT START: runs the command that ends the next step, and that starts with these words.
follow_advice() {
  local next
  next=$(cause "$1" next)
  [[ $next == *": $2 "* ]] || fail "the next step for $1 has no '$2': $next"
  bash -xc "$2 ${next##*": $2 "}"
}

faults() {
  findings "$1" 'select(.severity != "ok") | .message'
}

await_healthy() {
  await Attached findings "$1" 'select(.reason == "Attached") | .reason'
  await "" faults "$1"
}

# events OBJECT REASON: the messages of the object's Events.
events() {
  kubectl events --for="$1" --output=json | jq --raw-output ".items[] | select(.reason == \"$2\") | .message"
}
