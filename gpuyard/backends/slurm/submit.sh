# shellcheck shell=sh
# Exit status 75 says that a job may or may not be queued. A job that Slurm refused is listed too, as failed on no node.
# A connection that breaks must not leave half of a run queued.
trap '' HUP PIPE
_look_up() {
    _id=$(squeue --me --all --noheader --states=all --name="$1" --format='%F %T %N') || exit 75
    _id=$(echo "$_id" | sed -n '/ FAILED *$/d; s/ .*//p; q')
}
# Where Slurm's queue is full, sbatch says so and then tries again for two minutes. It is stopped in its first pause.
_sbatch() {
    : > "$_job/tried/errors"
    # The job inherits sbatch's variables, and its own commands need no detour through slurmdbd to find their cluster.
    sh -c 'echo $$ > "$0/pid"; unset SLURM_CLUSTERS; exec sbatch "$@" > "$0/answer"' "$_job/tried" \
        ${_cluster:+"--clusters=$_cluster"} "$@" < /dev/null 2>&1 | while IFS= read -r _line || [ -n "$_line" ]; do
        printf '%s\n' "$_line" >> "$_job/tried/errors"
        case $_line in "sbatch: error: Slurm "*", sleeping and retrying"*) kill "$(cat "$_job/tried/pid")" ;; esac
    done
    sed -nE 's/^([0-9]+)(;.*)?$/\1/p' "$_job/tried/answer" | tail -n 1
}
# _submit JOB SLURM_NAME OPTION...
_submit() {
    _job=jobs/$1 _name=$2 _id=
    shift 2
    # An earlier try may have queued the job and lost the answer, and so may an sbatch that times out.
    [ -s "$_job/id" ] || mkdir "$_job/tried" 2> /dev/null || _look_up "$_name"
    if [ ! -s "$_job/id" ] && [ -z "$_id" ]; then
        [ ! -e "$_job/cancelled" ] || { echo "The run was cancelled while it was being submitted." >&2; exit 1; }
        # By default, a job whose dependency has failed stays queued for ever.
        _id=$(_sbatch --parsable --job-name="$_name" --chdir="$PWD/$_job" --kill-on-invalid-dep=yes "$@" "$_job/batch.sh")
        [ -n "$_id" ] || cat "$_job/tried/errors" >&2
        [ -n "$_id" ] || grep -qE "connect failure|can't be reached now|talking to the database" "$_job/tried/errors" ||
            _look_up "$_name"
        [ -n "$_id" ] || ! grep -qE 'timed out|Zero Bytes' "$_job/tried/errors" || exit 75
        [ -n "$_id" ] || exit 1
    fi
    [ -z "$_id" ] || echo "$_id" > "$_job/id"
    # A cancel may have looked at the queue just before this job got there.
    [ ! -e "$_job/cancelled" ] || scancel --quiet --user="$(id -u)" --name="$_name"
    [ ! -s "$_job/tried/errors" ] || sed 's/^/sbatch said: /' "$_job/tried/errors"
    echo "${_job#jobs/} ${_id:-$(cat "$_job/id")}"
}
