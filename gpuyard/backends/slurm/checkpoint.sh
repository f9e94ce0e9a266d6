# shellcheck shell=bash disable=SC2154
# With $_signal, $_before and $_requeues set: warns the tasks ahead of the time limit, and queues the job again.
# sbatch's own --signal may come a minute early, and on preemption only where the site has asked for that.
# The bare id of an array's last task stands for the whole array.
_self=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
_notes=notes/task${SLURM_ARRAY_TASK_ID:-} _causes=notes/causes${SLURM_ARRAY_TASK_ID:-}
_cause='' _warn_at='' _ask_at=0

_begin() {
    : > "$_notes" || _finish 1
    if [[ -e cancelled ]]; then
        _ending=stopped
        _finish 0
    elif ((GPUYARD_ATTEMPT > _requeues + 1)); then
        echo "gpuyard: it cannot start again, having used up its $_requeues requeues." >&2
        _finish 1
    elif ((GPUYARD_ATTEMPT > _requeues && _requeues)); then
        # Slurm too requeues, after a preemption or a node's failure.
        scontrol update JobId="$_self" Requeue=0
    fi
    trap _on_term TERM
}

# Asked again every few minutes, since an admin may move the limit, and so does a suspension.
_find_limit() {
    local _start _end _lead=$_before
    _ask_at=$((_now + 15))
    read -r _start _end < <(SLURM_TIME_FORMAT=%s squeue --noheader --jobs="$_self" --format='%S %e') || return
    _ask_at=$((_now + 300))
    [[ $_start$_end =~ ^[0-9]+$ ]] || { _warn_at=; return; }
    # The partition's limit was not known at submission.
    if ((_lead >= _end - _start)); then
        _lead=$(((_end - _start) / 2))
        [[ -n $_warn_at ]] || echo "gpuyard: the time limit is not above $_before s, so $_signal comes halfway." >&2
    fi
    _warn_at=$((_end - _lead))
    ((_warn_at <= _now || _warn_at > _ask_at)) || _ask_at=$_warn_at
}

_step() {
    local _pid _now _next=0
    srun --export="$_export" "${_srun[@]}" "$@" &
    _pid=$!
    while kill -0 "$_pid" 2> /dev/null; do
        printf -v _now '%(%s)T' -1
        if [[ $_ending != stopped ]]; then
            ((_next || _now < _ask_at)) || _find_limit
            # A task that is still starting misses the warning, so it is repeated until all have noted it.
            if [[ -n $_warn_at ]] && ((_now >= _warn_at && _now >= _next)); then
                ((_next)) || echo "gpuyard: the time limit is near, so the job gets $_signal." >&2
                _next=$((_now + 5))
                (($(wc -l < "$_notes") >= GPUYARD_TASKS)) || scancel --quiet --signal="$(kill -l WINCH)" "$_self"
            fi
        fi
        sleep 1 &
        wait $!
    done
    wait "$_pid"
}

# Slurm is ending the whole job, and has just written why into the log.
_on_term() {
    [[ $_ending != stopped ]] || return 0
    _ending=stopped
    case $(_said | grep -aE "[*] JOB $SLURM_JOB_ID ON .* CANCELLED AT" | tail -n 1) in
        # At once, because scancel passes over a job that is ending and not yet queued again.
        *"DUE TO TIME LIMIT"*) _interrupt time ;;
        *"DUE TO PREEMPTION"*) _interrupt preemption ;;
        *"DUE TO JOB REQUEUE"*) ;;
        *) echo cancelled >> "$_notes" ;;
    esac
}

# _interrupt CAUSE [Incomplete]: the latter has Slurm leave alone a job that has been cancelled meanwhile.
_interrupt() {
    local _times _try _answer
    [[ -z $_cause && ! -e cancelled && $(head -n 1 "$_notes") != failed ]] || return 0
    _cause=$1 _ending=stopped
    shift
    echo "$_cause" >> "$_causes"
    _times=$(grep -cx "$_cause" "$_causes")
    if ((GPUYARD_ATTEMPT <= _requeues)); then
        echo "interrupted $_cause $_times again" >> "$_state"
        [[ "$_cause $*" != "preemption Incomplete" ]] || ! _slurm_requeues_it || return 0
        for _try in 1 2 3; do
            # It is pending where Slurm has requeued it already.
            if _answer=$(scontrol requeue "$@" "$_self" 2>&1) || [[ $_answer == *pending* ]]; then return; fi
            sleep "$_try"
        done
        echo "gpuyard: Slurm did not queue the job again: $_answer" >&2
    fi
    echo "interrupted $_cause $_times last" >> "$_state"
}

# From 24.05 Slurm marks a job in its grace time, and in the mode REQUEUE queues a marked one again as it exits. Only that
# takes the mark off: after `scontrol requeue`, the job's last attempt would count as preempted too, however it ended.
_slurm_requeues_it() {
    local _config _mode='' _job
    _config=$(scontrol show config) || return
    [[ $_config =~ SLURM_VERSION\ +=\ ([0-9]+)[.]([0-9]+) ]] && ((BASH_REMATCH[1] * 100 + 10#${BASH_REMATCH[2]} >= 2405)) || return
    # Slurm holds a job that it has requeued too often itself.
    [[ $_config =~ MaxBatchRequeue\ +=\ ([0-9]+) ]] && ((GPUYARD_ATTEMPT < BASH_REMATCH[1])) || return
    _job=$(scontrol show job "$_self")
    if [[ $_config == *preempt/qos* && $_job =~ [[:space:]]QOS=([^[:space:]]+) ]]; then
        _mode=$(sacctmgr --noheader --parsable2 show qos "${BASH_REMATCH[1]}" format=PreemptMode)
        [[ $_mode != cluster || ! $_config =~ PreemptMode\ +=\ ([A-Z,]+) ]] || _mode=${BASH_REMATCH[1]}
    elif [[ $(scontrol show partition "$SLURM_JOB_PARTITION") =~ PreemptMode=([A-Z,]+) ]]; then
        _mode=${BASH_REMATCH[1]}
    fi
    [[ ${_mode^^} == *REQUEUE* && $_job == *" Requeue=1 "* ]]
}

_conclude() {
    local _first
    _first=$(head -n 1 "$_notes")
    if [[ $_ending != stopped ]]; then
        # During a preemption's grace time only the tasks are told, and the job counts as running.
        if [[ $(SLURM_TIME_FORMAT=%s scontrol show job "$_self") =~ [[:space:]]PreemptTime=[1-9] ]]; then
            _interrupt preemption Incomplete
        elif [[ $_first == warned ]]; then
            _interrupt time Incomplete
        elif [[ $_first == signalled ]]; then
            _interrupt signal Incomplete
        elif grep -qsx preemption "$_causes"; then
            # It has ended of itself, and may still have the mark.
            scontrol update JobId="$_self" Requeue=0
        fi
        [[ ! $_first =~ ^(warned|signalled)$ && "$_first $1" != "terminated 0" ]] || _ending=stopped
    fi
    # Slurm now holds the job back for two minutes. A new StartTime would skip that, but a node that has yet to forget
    # this attempt refuses the next as a duplicate, and is drained.
    _finish "$1"
}
