#!/bin/sh
# Lets ordinary users start containers in a lab node. Runs at each boot.
set -eu

[ -e /dev/fuse ] || mknod -m 666 /dev/fuse c 10 229

# A user namespace may mount proc only while one is in full view, and Docker covers parts of the node's.
# A second one that only root can reach is enough, and /proc/sys stays read-only.
mkdir -m 700 /run/gpuyard-lab /run/gpuyard-lab/proc
mount -t proc -o nosuid,nodev,noexec proc /run/gpuyard-lab/proc
