#!/bin/sh
# Usage: watch.sh few|all PROGRAM...
# NCCL names its network only among debug lines, which it prints into the middle of the table's rows. So they go to
# standard error, through a sieve. The image may have nothing but sh.
shown=$1
shift

# RDMA pins memory, and a job inherits the soft limit of the shell that submitted it.
# shellcheck disable=SC3045 # dash, bash and busybox all have it.
ulimit -S -l "$(ulimit -H -l)" 2> /dev/null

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
