#!/usr/bin/env bash
# What every check starts with.
set -euo pipefail
shopt -s inherit_errexit
source "$INSIDE/steps/expect.sh"
source "$INSIDE/steps/attacher.sh"
source "$INSIDE/steps/workload.sh"
source "$INSIDE/steps/why.sh"
