# shellcheck shell=bash
# Slurm says only that a job ran out of memory. The job's cgroup on each node knows the limit and the peak.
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
        cd "/sys/fs/cgroup/memory$_group" || return
        _peak=$(cat memory.max_usage_in_bytes) _limit=$(cat memory.limit_in_bytes)
    else
        cd "/sys/fs/cgroup$_group" || return
        # Linux has memory.peak from 5.19.
        _peak=$(cat memory.peak) _limit=$(cat memory.max)
    fi
    # On a node where no step outlasts the tasks, the job's cgroup went with them, and this one is new.
    [[ -d step_batch || -d step_extern ]] || _peak=
    # Without a limit, it is "max" or has 19 digits.
    [[ $_limit =~ ^[0-9]{1,15}$ ]] || return 0
    echo "gpuyard: memory on $SLURMD_NODENAME: limit $((_limit >> 20)) MiB${_peak:+, peak $((_peak >> 20)) MiB}"
}
