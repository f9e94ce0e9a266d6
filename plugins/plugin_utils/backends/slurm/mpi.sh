# shellcheck shell=bash
# What is said when each task starts alone: by Open MPI, by Open MPI without its help files, and by Intel MPI.
_alone='[0-9]+ singletons will be started|^ +no-pmix-but$|MPI startup[(][)]: PMI server not found'
# And by MPICH, at the closed port that mpi.py gives it or under PMIx.
_alone+='|unset\]: connect failed with connection refused|Auto-detection of PMI version failed'

# The site's MpiDefault, else PMIx, else PMI-2. Slurm lists a plugin for PMIx also where its library is missing.
_choose_mpi() {
    local _type _probe
    _type=$(scontrol show config | sed -n 's/^MpiDefault *= *//p')
    case $_type in '' | '(null)' | none) ;; *) return ;; esac
    for _type in pmix pmi2; do
        _probe=$(_each_node --mpi="$_type" printenv SLURM_STEP_ID 2> /dev/null) || continue
        _srun+=(--mpi="$_type") _own_step=$((${_probe%%$'\n'*} + 1))
        return
    done
    echo "gpuyard: Slurm has no plugin for PMIx or PMI-2 that loads on $SLURM_JOB_NODELIST. Ask your admin for one." >&2
    _finish 1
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
