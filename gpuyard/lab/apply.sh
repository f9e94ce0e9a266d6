#!/bin/sh
# Brings one aspect of a lab node in line with the files that the lab put beside this script.
set -eu
lab=/var/lib/gpuyard-lab

case $1 in
names)
    # Docker mounts /etc/hosts, so it can be rewritten but not replaced.
    others=$(grep -v '# gpuyard-lab$' /etc/hosts)
    { echo "$others"; cat "$lab/hosts"; } > /etc/hosts
    ;;
user)
    if ! id alice > /dev/null 2>&1; then
        useradd --uid 2000 --user-group --no-create-home --shell /bin/bash --password '*' alice
    fi
    # All nodes share /home and boot at once.
    flock /home sh -c '[ -d /home/alice ] || { cp -r /etc/skel /home/alice && chown -R alice: /home/alice; }'
    ;;
devices)
    # Paths that start with $2 are not created.
    read -r major < "$lab/root/MAJOR" || [ -n "$major" ]
    for path in /dev/nvidia* /dev/nvidia-caps/* /dev/dri/* /dev/kfd; do
        if [ -c "$path" ] && ! grep -qxF "$path $((0x$(stat -c %T "$path")))" "$lab/devices"; then
            rm "$path"
        fi
    done
    while read -r path minor; do
        case $path in "${2:-none}"*) continue ;; esac
        mkdir -p "${path%/*}"
        # As the real driver does, let a MIG capability be opened only for reading.
        case $path in /dev/nvidia-caps/*) mode=444 ;; *) mode=666 ;; esac
        [ -e "$path" ] || mknod -m "$mode" "$path" c "$major" "$minor"
    done < "$lab/devices"
    ;;
esac
