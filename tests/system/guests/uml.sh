#!/usr/bin/env bash
# uml.sh COMMAND...: runs a command in User-Mode Linux, in this folder and with this environment, and exits as it does.
# uml-init.sh says what the guest has. The command gets no input.
#
#   UML_KERNEL  another kernel, PREFIX/bin/linux.uml, whose modules are in PREFIX/lib/uml/modules
#   UML_SUITE   or the Debian release to take the kernel from: bullseye has 5.10
#   UML_MEMORY  the guest's memory, which is also all that it will commit (4G)
set -euo pipefail
. "$(dirname "$0")/debian.sh"
(($#)) || { echo "usage: $0 COMMAND..." >&2 && exit 2; }
need user-mode-linux e2fsprogs iproute2 kmod
nfs_tools=$build/nfs-tools
unpack "$nfs_tools" bookworm amd64 nfs-kernel-server

kernel=$(realpath -e "${UML_KERNEL:-/usr/bin/linux.uml}")
if [[ ${UML_SUITE:-} ]]; then
    unpack "$build/uml-$UML_SUITE" "$UML_SUITE" amd64 user-mode-linux
    kernel=$build/uml-$UML_SUITE/usr/bin/linux.uml
fi
modules=$(realpath -e "$(dirname "$kernel")/../lib/uml/modules")

run=$(mktemp -d)
trap 'rm -rf "$run"' EXIT
/sbin/mkfs.ext4 -q -O ^has_journal "$run/disk" 16G >/dev/null
touch "$run"/{stdout,stderr}
cp "$here/uml-init.sh" "$run/init"
declare -p modules nfs_tools >"$run/settings"
echo "$(export -p); cd ${PWD@Q} && export TMPDIR=/disk/tmp NFS_FOLDER=/nfs && exec -- ${*@Q}" >"$run/command"

# Under an overlay, Linux 5.10's hostfs takes the overlay's count of layers, 2, for the name of the host's root.
cd "$run"
ln -s / $'\2'

# Each system call in the guest is a switch between two host processes, which is far cheaper on one core.
taskset -pc "$(awk '{print $39}' /proc/self/stat)" $$ >/dev/null

# The kernel signals its whole process group when it stops, so it has a session of its own. It ends with this script.
setsid setpriv --pdeathsig TERM "$kernel" mem="${UML_MEMORY:-4G}" ubd0="$run/disk" uml_dir="$run" \
    root=/dev/root rootfstype=hostfs rootflags=/ ro init="$run/init" con=null con0=null,fd:1 \
    </dev/null > >(cat >"$run/console") 2>&1 &
guest=$!
tail -c +1 -f -s 0.1 --pid $guest "$run/stderr" >&2 &
tail -c +1 -f -s 0.1 --pid $guest "$run/stdout" &
wait 2>/dev/null

[[ ! -s $run/status ]] || exit "$(<"$run/status")"
tail -n 60 "$run/console" >&2
echo "$0: the guest stopped without reporting a status" >&2
exit 125
