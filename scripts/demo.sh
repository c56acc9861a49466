#!/usr/bin/env bash
# Sets up, then generates sand, trains a KAN and an MLP, and reports on both. Takes the flags of `gns-kan demo`.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
gns-kan demo "$@"
