#!/bin/bash
# Runs a command in a new network namespace that has only loopback, and in a new process namespace,
# so that no server reaches out and none outlives it. Needs root and iproute2.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
if [ "${1:-}" != --inside ]; then
  exec unshare --net --pid --fork --kill-child --mount-proc bash "$0" --inside "$@"
fi
shift
ip link set lo up
ip addr add 127.0.0.2/8 dev lo # Slurm's name lookups need an address besides 127.0.0.1
EINET_TEST_ISOLATED=1 "$@"
