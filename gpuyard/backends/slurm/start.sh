# shellcheck shell=bash
# The last stop before a user's batch script. It gets what sbatch would have given it.
export SLURM_SUBMIT_DIR=$PWD
# Every task of the script's srun would inherit those of the first.
unset GPUYARD_RANK GPUYARD_LOCAL_RANK GPUYARD_NODE_RANK
# With sbatch's --export=NONE or a list, srun would keep the job's own variables, secrets and snapshot from its tasks.
unset SLURM_EXPORT_ENV
_copiers=$GPUYARD_COPIERS
unset GPUYARD_COPIERS
_fail() { echo "gpuyard: $HOSTNAME cannot $1." >&2; exit 1; }
# _copy FILE: opens $_to, which leads to both the run's log and that file.
_copy() {
    { mkdir -p -- "$(dirname -- "$1")" && : >> "$1"; } || _fail "write to $1"
    # A later attempt keeps what the earlier ones said.
    [[ -n ${_append:-} ]] || ((GPUYARD_ATTEMPT > 1)) || : > "$1"
    # It outlasts the signals that end the job, to pass on the script's last words.
    exec {_to}> >(trap '' HUP INT QUIT TERM USR1 USR2 XCPU ALRM; exec tee -a -- "$1" >&2)
    echo $! >> "$_copiers"
}
