#!/bin/sh
# Usage: watch.sh few|all PROGRAM...
# NCCL names its network only among debug lines, which it prints into the middle of the table's rows. So they go to
# standard error, through a sieve. The image may have nothing but sh.
shown=$1
shift

# One line for each RDMA port, so that a verdict can name a bad one. ports.py reads them.
ports() {
    node=${SLURMD_NODENAME:-}
    [ -n "$node" ] || read -r node < /proc/sys/kernel/hostname
    for port in "${GPUYARD_SIMULATED_ROOT:-}"/sys/class/infiniband/*/ports/*; do
        adapter=${port%/ports/*} address='' model=''
        [ -e "$adapter/device/uevent" ] && [ ! -e "$adapter/device/physfn" ] || continue
        while IFS='=' read -r key value; do
            case $key in
                PCI_SLOT_NAME) address=$value ;;
                PCI_ID) model=$value ;;
            esac
        done < "$adapter/device/uevent"
        line="$node|${SLURM_GPUS_ON_NODE:-0}|${adapter##*/}|${port##*/}|$address|$model|"
        for file in "$adapter/board_id" "$port/link_layer" "$port/state" "$port/phys_state" "$port/rate"; do
            value=''
            read -r value < "$file"
            line="$line$value|"
        done
        printf '# gpuyard port: %s\n' "$line"
    done
}
# In a subshell, so that its variables cannot replace any that the program is given.
[ "${GPUYARD_LOCAL_RANK:-0}" != 0 ] || (ports 2> /dev/null) >&2

sieve() {
    while IFS= read -r line; do
        case $shown:$line in
            *:"gpuyard-exit "*) return "${line##* }" ;;
            "$shown:") ;;
            all:* | *"Using network"* | *"NET/OFI Selected"*) printf '%s\n' "$line" ;;
            *" NCCL INFO "*) ;;
            *) printf '%s\n' "$line" ;;
        esac
    done
    return 1
}

# Standard output bypasses the pipe on a descriptor that is not MPI's line to the scheduler.
spare=8
[ "${PMI_FD:-}" != 8 ] || spare=9
program() { eval "\"\$@\" 2>&1 >&$spare $spare>&-"; printf '\ngpuyard-exit %s\n' "$?"; }
eval "{ program \"\$@\" | sieve >&2; } $spare>&1"
