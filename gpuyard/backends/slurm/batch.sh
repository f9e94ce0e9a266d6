# shellcheck shell=bash
# Slurm starts this in the job's folder. The state file outlasts Slurm's memory of the job.
_state=state${SLURM_ARRAY_TASK_ID:+-$SLURM_ARRAY_TASK_ID}
_log=output${_state#state}.log
_log_size() { stat -c %s "$_log" 2> /dev/null || echo 0; }
_earlier=$(_log_size)
echo "started $SLURM_JOB_ID $SLURM_JOB_NODELIST" > "$_state"
export GPUYARD_ATTEMPT=$((${SLURM_RESTART_COUNT:-0} + 1))
if ((GPUYARD_ATTEMPT > 1)); then
    echo "attempt $GPUYARD_ATTEMPT" >> "$_state"
    # The last attempt may have been killed in the middle of a line.
    [[ -z $(tail -c 1 "$_log") ]] || echo >&2
    echo "gpuyard: attempt $GPUYARD_ATTEMPT of job $SLURM_JOB_ID" >&2
fi
# A program that exits with 0 when it is told to stop has not done its work.
_ending=exited
trap _ending=stopped TERM INT
trap : USR1 USR2

export GPUYARD_JOB_ID=$SLURM_JOB_ID GPUYARD_NODES=$SLURM_JOB_NUM_NODES GPUYARD_HEAD=127.0.0.1
# Above the ports that the kernel hands out, and different for jobs that share a node, and for each attempt.
export GPUYARD_PORT=$((61000 + (SLURM_JOB_ID + 1009 * (GPUYARD_ATTEMPT - 1)) % 4536))
unset GPUYARD_ARRAY_INDEX
# Slurm exports the first node's name, which tasks on the others would take for their own.
export -n HOSTNAME
[[ -z ${SLURM_ARRAY_TASK_ID:-} ]] || export GPUYARD_ARRAY_INDEX=$SLURM_ARRAY_TASK_ID
GPUYARD_ADDRESS=$SLURM_JOB_NODELIST
((GPUYARD_NODES == 1)) || GPUYARD_ADDRESS=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
# Slurm's name for a node need not resolve, but its address has to.
[[ $(scontrol show node "$GPUYARD_ADDRESS") =~ NodeAddr=([^[:space:]]+) ]] && GPUYARD_ADDRESS=${BASH_REMATCH[1]}
((GPUYARD_NODES == 1)) || GPUYARD_HEAD=$GPUYARD_ADDRESS
export GPUYARD_ADDRESS

_export=ALL _scratch='' _own_step=0 _cut=''
_step() { srun --export="$_export" "${_srun[@]}" "$@"; }
_each_node() { srun --export=ALL --ntasks="$GPUYARD_NODES" --ntasks-per-node=1 --mpi=none "$@"; }
# _as_script FUNCTION HELPER...: for `bash -c` on another node.
_as_script() { declare -f "$@"; echo "$1 \"\$@\""; }
# Only if Slurm says so: without an answer, the job may be running.
_is_over() {
    local _jobs
    _jobs=$(squeue --me --all --noheader --format=%A) && ! grep -qx "$1" <<< "$_jobs"
}
# The end of what this attempt has logged.
_said() {
    # Counted from the start, because the log may be growing.
    local _from=$(($(_log_size) - 1048576))
    tail -c +$(((_from > _earlier ? _from : _earlier) + 1)) "$_log"
}
# mpi.sh replaces this in a job that may run MPI.
_started_singletons() { false; }
_finish() {
    if _started_singletons && [[ $1 == 0 ]]; then set -- 1; fi
    # Preemption with a grace time and a step's own time limit signal the tasks, but not this script.
    if [[ $1 == 0 ]] && _said | grep -qaE "[*] STEP ${SLURM_JOB_ID}[.]${_cut:-$_own_step ON .* CANCELLED AT}"; then
        _ending=stopped
    fi
    echo "$_ending $1" >> "$_state"
    [[ $1 == 0 || $_ending == stopped ]] || _report_memory
    # Any other end may lead to a requeue, and an array's other tasks may be yet to run.
    [[ "$_ending $1" != "exited 0" || -n ${SLURM_ARRAY_TASK_ID:-} ]] || rm -f secrets.sh "../../storage/${PWD##*/}/secrets.sh"
    # Or Slurm would start the jobs that wait for this one's success.
    [[ "$_ending $1" != "stopped 0" ]] || exit 1
    exit "$1"
}
