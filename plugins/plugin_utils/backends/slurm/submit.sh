# shellcheck shell=sh
# A job that Slurm refused is listed too, as failed on no node.
_queued() {
    squeue --me --all --noheader --states=all --name="$1" --format='%F %T %N' | sed -n '/ FAILED *$/d; s/ .*//p; q'
}
# _submit JOB SLURM_NAME OPTION...
_submit() {
    _job=jobs/$1 _name=$2
    shift 2
    if [ ! -s "$_job/id" ]; then
        _id=
        # An earlier try may have queued the job and lost the answer, and so may an sbatch that times out.
        mkdir "$_job/tried" 2> /dev/null || _id=$(_queued "$_name")
        [ -n "$_id" ] ||
            _id=$(sbatch --parsable --job-name="$_name" --chdir="$PWD/$_job" "$@" "$_job/batch.sh" < /dev/null) ||
            _id=$(_queued "$_name" 2> /dev/null)
        case ${_id%%;*} in "" | *[!0-9]*) exit 1 ;; esac
        echo "${_id%%;*}" > "$_job/id"
    fi
    echo "${_job#jobs/} $(cat "$_job/id")"
}
