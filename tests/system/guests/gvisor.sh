#!/usr/bin/env bash
# gvisor.sh COMMAND...: runs a command under gVisor, in this folder and with this environment, and exits as it does.
# The sandbox sees the host's files, keeps what it writes in memory, and has no network but loopback.
set -euo pipefail
. "$(dirname "$0")/debian.sh"
(($#)) || { echo "usage: $0 COMMAND..." >&2 && exit 2; }
need runsc

options=(--network=none --ignore-cgroups)
((EUID == 0)) || options+=(--rootless)

# A shell stays process 1, which ignores most signals and adopts orphans, so that the command is an ordinary process.
# The output passes through pipes, because gVisor would write a file from its start, over what is there.
{ runsc "${options[@]}" do /bin/sh -c '"$@"; exit' sh "$@" 2>&1 >&3 3>&- | cat >&2; } 3>&1 | cat
