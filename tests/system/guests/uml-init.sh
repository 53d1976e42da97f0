#!/bin/bash
# Process 1 of uml.sh's guest. It runs the command as root, with:
#
#   - the host's files, under an overlay that takes every write and is thrown away
#   - ext4 in $TMPDIR, and NFS 4.1 in $NFS_FOLDER, which has real locks and cannot punch holes
#   - cgroup v2, in whose root the command starts, since no other may hold both processes and limited children
#   - strict overcommit, and no network but loopback
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
run=${0%/*}
. "$run/settings"
modules+=/$(uname -r)

# /sys serves as an empty folder. pivot_root, because the kernel refuses user namespaces after chroot.
mount -t proc proc /proc
mount -t ext4 /dev/ubda /sys
mkdir /sys/{upper,work,root,nfs,tmp}
insmod "$modules/kernel/fs/overlayfs/overlay.ko"
mount -t overlay -o lowerdir=/,upperdir=/sys/upper,workdir=/sys/work overlay /sys/root
cd /sys/root
mkdir -p host disk nfs report lib/modules
mount --bind /sys disk
pivot_root . host
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mkdir /dev/{shm,pts}
mount -t tmpfs shm /dev/shm
mount -t devpts devpts /dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
mount -t hostfs -o "$run" report /report
ln -s "$modules" /lib/modules/
chmod 1777 /disk/{nfs,tmp}

ip link set lo up
hostname guest
echo "127.0.0.1 localhost guest" >/etc/hosts

mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo +memory +pids >/sys/fs/cgroup/cgroup.subtree_control

nfs_tool() {
    local libraries=$nfs_tools/lib/x86_64-linux-gnu:$nfs_tools/usr/lib/x86_64-linux-gnu
    "$nfs_tools"/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2 --library-path "$libraries" "$nfs_tools/usr/sbin/$1" "${@:2}"
}
modprobe -a nfsd nfsv4
mount -t nfsd nfsd /proc/fs/nfsd
mkdir -p /var/lib/nfs/v4recovery
touch /var/lib/nfs/etab
cp "$nfs_tools"/etc/{netconfig,protocols,services} /etc
nfs_tool exportfs -i -o rw,async,fsid=0,no_root_squash,no_subtree_check 127.0.0.1:/disk/nfs
nfs_tool rpc.mountd --no-nfs-version 3
nfs_tool rpc.nfsd --no-nfs-version 3 --host 127.0.0.1 4
echo Y >/proc/fs/nfsd/v4_end_grace
mount -i -t nfs4 -o vers=4.1,addr=127.0.0.1,clientaddr=127.0.0.1 127.0.0.1:/ /nfs

echo 100 >/proc/sys/vm/overcommit_ratio
echo 2 >/proc/sys/vm/overcommit_memory
ulimit -n 65536

status=0
env -i setsid bash /report/command </dev/null >>/report/stdout 2>>/report/stderr || status=$?
echo $status >/report/status
echo o >/proc/sysrq-trigger
sleep 10
