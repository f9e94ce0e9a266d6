# shellcheck shell=bash disable=SC2154
# In the job's folder. The state file is all that is known of a job once it has left the queue.
_index=''
[[ ${SGE_TASK_ID:-} != [0-9]* ]] || _index=${_indices[SGE_TASK_ID - 1]:-$((SGE_TASK_ID - 1))}
_state=$PWD/state${_index:+-$_index}
_log=output${_index:+-$_index}.log
: >> "$_log" || exit 97
exec >> "$_log" 2>&1 < /dev/null
# As on Slurm, programs are found where they were found at submission.
PATH=${SGE_O_PATH:+$SGE_O_PATH:}$PATH

export GPUYARD_JOB_ID=$JOB_ID${_index:+.$SGE_TASK_ID} GPUYARD_NODES=1 GPUYARD_HEAD=127.0.0.1 GPUYARD_ADDRESS=$HOSTNAME
export GPUYARD_ATTEMPT=1 GPUYARD_NODE_RANK=0
# Above the ports that the kernel hands out, and different for jobs that share a node.
export GPUYARD_PORT=$((61000 + (JOB_ID * 1009 + ${_index:-0}) % 4536))
# Grid Engine empties this folder even after it has killed the job.
export GPUYARD_STAGE=${GPUYARD_STAGE:-${TMPDIR:-/var/tmp}}
unset GPUYARD_ARRAY_INDEX
[[ -z $_index ]] || export GPUYARD_ARRAY_INDEX=$_index

_forget_secrets() { [[ -n $_index ]] || rm -f secrets.sh "../../storage/${PWD##*/}/secrets.sh"; }
# _skip CAUSE
_skip() {
    echo "skipped $JOB_ID $1" > "$_state"
    _forget_secrets
    exit 1
}
_count() { find "../$1" -maxdepth 1 -name 'state*' -exec grep -lxE "$2" {} + | wc -l; }
# _needs JOB TASKS: -hold_jid waits for any end at all.
_needs() {
    local _try
    [[ ! -e ../$1/succeeded ]] || return 0
    for _try in {1..14}; do
        if (($(_count "$1" 'exited 0') == $2)); then touch "../$1/succeeded"; return 0; fi
        # NFS may show another host's files a minute late.
        [[ $(stat -fc %T .) == nfs* && ! -e ../$1/cancelled ]] || break
        (($(_count "$1" 'exited [1-9].*|(stopped|skipped|error) .*') == 0)) || break
        sleep 5
    done
    _skip "$1"
}

_ending=exited _timer='' _copier=''
# _begin TIME_LIMIT
_begin() {
    # A program that exits with 0 when it is told to stop has not done its work.
    trap _ending=stopped TERM INT USR2 XCPU
    # This is how s_rt warns.
    trap '_ending=stopped; echo overdue >> "$_state"' USR1
    echo "started $JOB_ID $HOSTNAME" > "$_state" || exit 97
    # Through a pipe, or `echo > /dev/stderr` would empty the log.
    exec > >(trap '' TERM INT HUP USR1 USR2 XCPU; exec cat) 2>&1
    _copier=$!
    [[ -n $1 ]] || return 0
    # h_rt kills with no warning, and not every site shows its accounts.
    (sleep $(($1 > 2 ? $1 - 2 : 0)) && echo overdue >> "$_state") &> /dev/null &
    _timer=$!
    disown
}
_finish() {
    local _try
    [[ -z $_timer ]] || kill -s KILL "$_timer" 2> /dev/null
    exec >> "$_log" 2>&1
    # For the last output to reach the log. Not for ever, since a process that the job has left may hold the pipe.
    for _try in {1..50}; do kill -0 "$_copier" 2> /dev/null || break; sleep 0.1; done
    echo "$_ending $1" >> "$_state" || exit 1
    _forget_secrets
    # At 99 Grid Engine would run the job again, and at 100 keep it in Eqw.
    [[ "$_ending $1" == "exited 0" ]]
    exit
}

# _choose_gpus NUMBER: Grid Engine only counts them. Which ones a job has, a resource map or the site's prolog says.
_choose_gpus() {
    local _variable=SGE_HGR_${GPUYARD_GPU_COMPLEX//[^A-Za-z0-9_]/_} _given _seen
    [[ $(ulimit -v) == unlimited ]] || echo "gpuyard: h_vmem limits the address space to $(($(ulimit -v) / 1024)) MiB." \
        "CUDA maps far more than it uses, so if it fails to start, ask for more memory."
    _seen=$(nvidia-smi -L 2> /dev/null | grep -c ^GPU)
    [[ -z ${CUDA_VISIBLE_DEVICES:-} ]] && ((_seen > $1)) || return 0
    _given=${!_variable:-${SGE_GPU:-}}
    _given=${_given//gpu/}
    if [[ $_given =~ ^[0-9]+([\ ,][0-9]+)*$ ]]; then
        export CUDA_VISIBLE_DEVICES=${_given// /,} CUDA_DEVICE_ORDER=PCI_BUS_ID
    else
        echo "gpuyard: this site does not say which of the $_seen GPUs of $HOSTNAME are the job's. It sees them all."
    fi
}

_export=ALL _scratch=''
_each_node() { "$@"; }
_as_script() { declare -f "$@"; echo "$1 \"\$@\""; }
# Only if Grid Engine says so: without an answer, the job may be running.
_is_over() { qstat -j "$1" 2>&1 | grep -q 'do not exist'; }
# _task RANK COMMAND...
_task() {
    local _name _command=(env)
    if [[ $_export != ALL ]]; then
        _command+=(-i)
        for _name in ${_export//,/ } CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER ROCR_VISIBLE_DEVICES NSLOTS; do
            [[ -z ${!_name+set} ]] || _command+=("$_name=${!_name}")
        done
    fi
    exec "${_command[@]}" GPUYARD_RANK="$1" GPUYARD_LOCAL_RANK="$1" "${@:2}"
}
# The first task to fail ends the others, which may be waiting for it.
_step() {
    local _rank _code _pids=()
    if ((_processes == 1)); then (_task 0 "$@"); return; fi
    for ((_rank = 0; _rank < _processes; _rank++)); do _task "$_rank" "$@" & _pids+=($!); done
    # Many sites' bash is too old for `wait -n`.
    while ((${#_pids[@]})); do
        sleep 0.2
        for _rank in "${!_pids[@]}"; do
            ! kill -0 "${_pids[_rank]}" 2> /dev/null || continue
            wait "${_pids[_rank]}"
            _code=$?
            unset '_pids[_rank]'
            ((_code)) || continue
            kill "${_pids[@]}" 2> /dev/null
            return "$_code"
        done
    done
}
