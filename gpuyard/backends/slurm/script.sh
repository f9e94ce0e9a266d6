# shellcheck shell=bash disable=SC2154
# For a user's batch script: it runs here in the batch step, so that its own srun finds the whole allocation free.
# A script may end its own steps, but one that Slurm has preempted has not done its work.
_cut="[0-9]+ ON .* CANCELLED AT .* DUE TO PREEMPTION"
export GPUYARD_TASKS=${SLURM_NTASKS:-$GPUYARD_NODES} GPUYARD_TASKS_PER_NODE=${SLURM_TASKS_PER_NODE%%[!0-9]*}
_copiers=$PWD/copiers${SLURM_ARRAY_TASK_ID:-}
_step() {
    local _pid _name _code _woke=1 _copier _try
    : > "$_copiers"
    # bash would start it with INT and QUIT ignored. And dash would drop exported functions, such as `module`.
    (trap - INT QUIT; GPUYARD_COPIERS=$_copiers exec bash "$PWD/task.sh") &
    _pid=$!
    # What --signal=B: and `scancel --batch` send comes only here.
    # shellcheck disable=SC2064
    for _name in HUP QUIT USR1 USR2 URG XCPU ALRM; do trap "_woke=1; kill -s $_name $_pid" "$_name"; done
    trap '_woke=1 _ending=stopped; kill -s INT "$_pid"' INT
    trap '_woke=1 _ending=stopped; _is_ending || kill -s TERM "$_pid"' TERM
    while [[ -n $_woke ]]; do
        _woke=
        wait "$_pid"
        _code=$?
    done
    # Slurm kills what is left of a job. Not for ever, since a process in the background may keep a copier going.
    while read -r _copier; do
        for ((_try = 0; _try < 50; _try++)); do
            grep -qsv ') Z ' "/proc/$_copier/stat" || break
            sleep 0.1
        done
    done < "$_copiers"
    ((_code || !_watches_steps)) || [[ $_ending == stopped ]] || _no_step_failed || _code=1
    return "$_code"
}
# A script's exit status is that of its last command, which is often an echo.
_no_step_failed() {
    local _line
    _line=$(grep -aoE -m 1 'srun: error: [^ ]+: tasks? [0-9,-]+: .*' < <(tail -c +$((_earlier + 1)) "$_log")) || return 0
    echo "gpuyard: the script went on after a failed step. If that is meant, write: srun ... || true. It was: $_line" >&2
    return 1
}
# Slurm says so in the log, and then signals each process of the job itself.
_is_ending() { _said | grep -qaE "[*] JOB $SLURM_JOB_ID ON .* CANCELLED AT"; }
