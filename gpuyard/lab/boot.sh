#!/bin/sh
# Process 1 of a lab node, until it hands over to systemd.
set -eu
lab=/var/lib/gpuyard-lab

# The node has its own cgroup namespace, so this opens up only its own part of the tree.
awk '$2 ~ "^/sys/fs/cgroup" { print $2 }' /proc/mounts | while read -r path; do
    mount -o remount,bind,rw "$path"
done

# The host's own NVIDIA driver is not behind the node's devices, and jobs would look for its library.
[ ! -d /proc/driver/nvidia ] || mount -t tmpfs -o ro tmpfs /proc/driver

sh "$lab/apply.sh" names
if [ -e "$lab/booted" ]; then
    # As on a real machine, NVIDIA's device files are gone until something opens the driver.
    sh "$lab/apply.sh" devices /dev/nvidia
else
    sh "$lab/apply.sh" user
    sh "$lab/apply.sh" devices
    : > "$lab/booted"
fi
[ ! -e "$lab/containers.sh" ] || sh "$lab/containers.sh"
exec /sbin/init
