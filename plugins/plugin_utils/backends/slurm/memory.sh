# shellcheck shell=bash
# Slurm says only that a job ran out of memory. Each node's cgroup knows the limit and the peak until the job ends.
_report_memory() {
    _said | grep -qaE 'oom.kill event' || return 0
    _each_node --overlap --immediate=10 bash -c "$(_as_script _memory_here)" >&2 2> /dev/null
}
_memory_here() {
    local _group _peak _limit
    _group=$(grep -m 1 -E '^[0-9]+:memory:' /proc/self/cgroup || grep -m 1 '^0::' /proc/self/cgroup)
    _group=${_group#*:*:}
    _group=${_group%%/step_*}
    if [[ -d /sys/fs/cgroup/memory$_group ]]; then
        _peak=$(< "/sys/fs/cgroup/memory$_group/memory.max_usage_in_bytes")
        _limit=$(< "/sys/fs/cgroup/memory$_group/memory.limit_in_bytes")
    else
        # Linux has memory.peak from 5.19.
        _peak=$(cat "/sys/fs/cgroup$_group/memory.peak")
        _limit=$(cat "/sys/fs/cgroup$_group/memory.max")
    fi
    # Without a limit, it is "max" or has 19 digits.
    [[ $_limit =~ ^[0-9]{1,15}$ ]] || return 0
    echo "gpuyard: memory on $SLURMD_NODENAME: limit $((_limit >> 20)) MiB${_peak:+, peak $((_peak >> 20)) MiB}"
}
