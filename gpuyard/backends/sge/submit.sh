# shellcheck shell=sh disable=SC2154,SC2086
# Exit status 75 says that a job may or may not be queued.
# A connection that breaks must not leave half of a run queued.
trap '' HUP PIPE
# The job opens its log and enters its folder by itself. If Grid Engine failed at that, the job would stay in Eqw.
_qsub() {
    qsub -terse -b n -C '' -S /bin/bash -wd / -o /dev/null -e /dev/null -r n ${CONDA_EXE:+-v CONDA_EXE} \
        ${MAMBA_EXE:+-v MAMBA_EXE} ${GPUYARD_STAGE:+-v GPUYARD_STAGE} "$@" < /dev/null
}
# _check JOB NAME OPTION...: Grid Engine would keep a job waiting for ever that no host can run.
_check() {
    _job=jobs/$1 _name=$2
    shift 2
    [ ! -d "$_job/tried" ] || return 0
    _said=$(_qsub -w v -N "$_name" "$@" -w v "$_job/batch.sh" 2>&1) && return
    case $_said in *"unknown resource ("*) return 0 ;; *"no suitable queues"*) ;; *) return 0 ;; esac
    _refuse "$(printf 'No queue of this Grid Engine could ever run the job "%s":\n' "${_job#jobs/}"
        printf '%s\n' "$_said" | sed -n 's/^.*Job [0-9]* \(.*\)/- \1/p' | sort -u | head -n 5)" \
        "
Ask for less, or for another queue. --qsub='-w n' queues it all the same."
}
# Without an answer of qsub's, the queue comes first: a job that has left it has written its id.
_look_up() {
    _id=$(sed -nE 's/^([0-9]+)([.][0-9]+-[0-9]+:[0-9]+)?$/\1/p' "$_job/tried/answer" 2> /dev/null | tail -n 1)
    [ -z "$_id" ] || return 0
    _id=$(qstat -xml -u "$(id -un)" -s prs) || exit 75
    _id=$(printf '%s\n' "$_id" | awk -F '[<>]' -v name="$_name" \
        '$2 == "JB_job_number" { id = $3 } $2 == "JB_name" && $3 == name { print id; exit }')
    [ -n "$_id" ] || _id=$(find "$_job" -maxdepth 1 -name 'state*' -exec cat {} + |
        sed -nE 's/^(started|skipped) ([0-9]+) .*/\2/p' | head -n 1)
}
# _submit JOB NAME OPTION...
_submit() {
    _job=jobs/$1 _name=$2 _id=
    shift 2
    # An earlier try may have queued the job and lost the answer, and so may a qsub that times out.
    [ -s "$_job/id" ] || mkdir "$_job/tried" 2> /dev/null || _look_up
    if [ ! -s "$_job/id" ] && [ -z "$_id" ]; then
        [ ! -e "$_job/cancelled" ] || { echo "The run was cancelled while it was being submitted." >&2; exit 2; }
        _qsub -N "$_name" "$@" "$_job/batch.sh" > "$_job/tried/answer" 2> "$_job/tried/errors"
        _look_up
        if [ -z "$_id" ]; then
            echo "Grid Engine refused the job \"${_job#jobs/}\":" >&2
            cat "$_job/tried/errors" "$_job/tried/answer" | grep -vx 'Exiting.' >&2
            ! grep -qE 'failed receiving gdi|timeout' "$_job/tried/errors" || exit 75
            exit 1
        fi
    fi
    [ -z "$_id" ] || echo "$_id" > "$_job/id"
    # A cancel may have looked at the queue just before this job got there.
    [ ! -e "$_job/cancelled" ] || qdel "$_name" > /dev/null
    echo "${_job#jobs/} ${_id:-$(cat "$_job/id")}"
}
# _do_without JOB EXIT_STATUS: the run does not need this job.
_do_without() {
    [ "$2" = 1 ] || exit "$2"
    echo "error $(head -n 1 "jobs/$1/tried/errors")" > "jobs/$1/state"
}
