# shellcheck shell=sh
# Exit status 75 says that a job may or may not be queued. A job that Slurm refused is listed too, as failed on no node.
_look_up() {
    _id=$(squeue --me --all --noheader --states=all --name="$1" --format='%F %T %N') || exit 75
    _id=$(echo "$_id" | sed -n '/ FAILED *$/d; s/ .*//p; q')
}
# _submit JOB SLURM_NAME OPTION...
_submit() {
    _job=jobs/$1 _name=$2 _id=
    shift 2
    # An earlier try may have queued the job and lost the answer, and so may an sbatch that times out.
    [ -s "$_job/id" ] || mkdir "$_job/tried" 2> /dev/null || _look_up "$_name"
    if [ ! -s "$_job/id" ] && [ -z "$_id" ]; then
        _id=$(sbatch --parsable --job-name="$_name" --chdir="$PWD/$_job" "$@" "$_job/batch.sh" \
            < /dev/null 2> "$_job/tried/errors" | sed -nE 's/^([0-9]+)(;.*)?$/\1/p' | tail -n 1)
        cat "$_job/tried/errors" >&2
        [ -n "$_id" ] || grep -q 'connect failure' "$_job/tried/errors" || _look_up "$_name"
        [ -n "$_id" ] || ! grep -qE 'timed out|Zero Bytes' "$_job/tried/errors" || exit 75
        [ -n "$_id" ] || exit 1
    fi
    [ -z "$_id" ] || echo "$_id" > "$_job/id"
    echo "${_job#jobs/} ${_id:-$(cat "$_job/id")}"
}
if [ -n "${SBATCH_CLUSTERS:-}$_clusters" ]; then
    echo "SBATCH_CLUSTERS or SLURM_CLUSTERS is set. Unset it, and name that cluster's login node with --host." >&2
    exit 1
fi
