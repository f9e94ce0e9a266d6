# shellcheck shell=bash
# The first, so that the user's own --mpi wins.
_choose_mpi() { _srun=(--mpi=pmi2 "${_srun[@]}"); }
_started_singletons() {
    _said | grep -qaE '^(.*[[:space:]])?[0-9]+ singletons will be started' || return
    echo "gpuyard: MPI started each task as a program of its own, with rank 0 of 1." >&2
}
