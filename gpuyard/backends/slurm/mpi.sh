# shellcheck shell=bash
# What is said when each task starts alone: by Open MPI, by Open MPI without its help files, and by Intel MPI.
_alone='[0-9]+ singletons will be started|^ +no-pmix-but$|MPI startup[(][)]: PMI server not found'
# And by MPICH, at the closed port that mpi.py gives it or under PMIx.
_alone+='|unset\]: connect failed with connection refused|Auto-detection of PMI version failed'

# The site's MpiDefault, else PMIx, else PMI-2. Slurm lists a plugin for PMIx also where its library is missing.
# It sets $_mpi, which stays empty for the site's default, and fails if no plugin loads.
_find_mpi() {
    local _type _probe
    _mpi='' _type=$(scontrol show config | sed -n 's/^MpiDefault *= *//p')
    case $_type in '' | '(null)' | none) ;; *) return 0 ;; esac
    for _type in pmix pmi2; do
        _probe=$(
            # srun refuses these beside a number of tasks for each node.
            unset SLURM_NTASKS_PER_GPU SLURM_NTASKS_PER_TRES
            # By its path, since --export may have left the job without a PATH.
            # shellcheck disable=SC2016
            _each_node --mpi="$_type" /bin/sh -c 'echo "$SLURM_STEP_ID"' 2> /dev/null
        ) || continue
        _mpi=$_type _own_step=$((${_probe%%$'\n'*} + 1))
        return 0
    done
    return 1
}
_choose_mpi() {
    if ! _find_mpi; then
        echo "gpuyard: Slurm has no plugin for PMIx or PMI-2 that loads on $SLURM_JOB_NODELIST. Ask your admin for one." >&2
        _finish 1
    fi
    [[ -z $_mpi ]] || _srun+=(--mpi="$_mpi")
}
# For a script's own srun. Without a plugin, Open MPI starts singletons and says nothing.
_choose_mpi_for_script() {
    if [[ -n ${SLURM_MPI_TYPE:-} || ${SLURM_NTASKS:-}:$GPUYARD_NODES == 1:1 ]] || ! _find_mpi; then return; fi
    [[ -z $_mpi ]] || export SLURM_MPI_TYPE=$_mpi
}

# Singletons would each do the whole work, and write over each other's files.
_stop_singletons() {
    local _job=$SLURM_JOB_ID
    [[ -z ${SLURM_ARRAY_TASK_ID:-} ]] || _job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
    ({ grep -qaE "$_alone" < <(tail -f --pid=$$ -c +$((_earlier + 1)) "$_log") && scancel --signal=TERM "$_job"; } &> /dev/null &)
}

_started_singletons() {
    grep -qaE "$_alone" < <(tail -c +$((_earlier + 1)) "$_log") || return
    echo "gpuyard: MPI cannot find the job's other tasks, and would run each as rank 0 of 1. Open MPI needs" \
        "--srun=--mpi=pmix, and MPICH and Intel MPI need --srun=--mpi=pmi2." >&2
}
