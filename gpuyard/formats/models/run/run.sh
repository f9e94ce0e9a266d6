# shellcheck shell=sh
# One node's part of a model's run. The lines around this set the variables, and define the steps that _run calls.
# shellcheck disable=SC2154
_say() { echo "gpuyard: $*" >&2; }
# _fact NAME VALUE: for the model's row in perf.csv.
_fact() { [ "$_node" != 0 ] || printf '%s %s\n' "$1" "$2" >> "$GPUYARD_OUTPUT/$_facts"; }

_run() {
    _node=${GPUYARD_NODE_RANK:-0} _stopped=0
    # The model gets the signal too. This script stays, to collect what the model leaves.
    trap '_stopped=143' TERM INT
    _GPUYARD_SCRATCH=$(mktemp -d) || exit
    export _GPUYARD_SCRATCH
    _code=0 _started=0
    # Not after the steps, since any of them may exit.
    trap _end EXIT
    [ "$_node" = 0 ] || _label_output
    _describe_gpus
    _check_gpus || exit
    _enter_run_directory || exit
    _report_system
    _started=1
    _prepare
    _note_given
    [ "$_stopped" != 0 ] || _run_model
    exit "$_code"
}

_end() {
    _code=$?
    if [ "$_started" = 1 ]; then
        # The model may have removed its run directory.
        mkdir -p "$_project/$_directory" && cd "$_project/$_directory" && _finish
        _keep_results
        _after _keep_written
    fi
    [ "$_code" != 0 ] || _code=$_stopped
    if [ -n "${_labeller:-}" ]; then
        printf '\n%s\n' "$_GPUYARD_SCRATCH"
        wait "$_labeller"
    fi
    rm -rf "$_GPUYARD_SCRATCH"
    exit "$_code"
}

_label_output() {
    mkfifo "$_GPUYARD_SCRATCH/output" || return 0
    (
        trap '' TERM INT
        # It ends at a mark, since a daemon that the model has left may hold the pipe open for ever.
        while IFS= read -r _line && [ "$_line" != "$_GPUYARD_SCRATCH" ]; do
            [ -z "$_line" ] || printf '[node %s] %s\n' "$_node" "$_line"
        done < "$_GPUYARD_SCRATCH/output"
    ) &
    _labeller=$!
    exec > "$_GPUYARD_SCRATCH/output" 2>&1
}

# A requeued job finds the folder as it left it.
_enter_run_directory() {
    _project=$PWD _suffix=''
    [ "$_node" = 0 ] || _suffix=.$_node
    _directory=$_directory$_suffix
    if [ "${GPUYARD_ATTEMPT:-1}" = 1 ] || [ ! -d "./$_directory" ]; then
        rm -rf "./$_directory" && mkdir "./$_directory" || return
        [ -z "$_checkout" ] || cp -RP "$_checkout/." "./$_directory" || return
    fi
    cd "./$_directory" || return
}

# _copy_in PATH: a file of the project, or with "/." a folder's content.
_copy_in() {
    case $1 in /*) _source=$1 ;; *) _source=$_project/$1 ;; esac
    cp -RLf "$_source" . || { _say "cannot copy $1 to the run directory."; return 1; }
}

# _script PATH SHELL_TEXT
_script() {
    _copy_in "$1" || return
    _name=./${1##*/} _limit=
    _scripts="${_scripts:-}|$_name|"
    ! command -v timeout > /dev/null || _limit="timeout -k 10 $_script_limit"
    eval "$_limit $_shell \"\$_name\" $2" && return
    _failure=$?
    _say "the script $1 failed with exit code $_failure."
    return "$_failure"
}

_run_model() {
    # One that came with the project, or that an earlier attempt left, is not this run's result.
    [ -z "$MAD_OUTPUT_CSV" ] || [ "$_node" != 0 ] ||
        rm -f "./$MAD_OUTPUT_CSV" "$_project/$MAD_OUTPUT_CSV" "$GPUYARD_OUTPUT/${MAD_OUTPUT_CSV##*/}"
    echo "$_starts"
    _began=$(date +%s)
    (trap : TERM INT && _model)
    _code=$?
    echo "$_ends"
    _fact seconds $(($(date +%s) - _began))
    if [ -s "$_GPUYARD_SCRATCH/failed" ]; then
        read -r _code < "$_GPUYARD_SCRATCH/failed"
    elif [ ! -e "$_GPUYARD_SCRATCH/ended" ] && [ "$_stopped" = 0 ]; then
        _say "the model did not run to its end. Does every tool, and encapsulate_script, run its arguments?"
        [ "$_code" != 0 ] || _code=1
    fi
    [ ! -e "$_GPUYARD_SCRATCH/late" ] || echo "$_timed_out after $_GPUYARD_TIMEOUT s." >&2
}

# _after COMMAND...: a step that runs whatever became of the model, and whose failure never hides the model's.
_after() { "$@" || { _failure=$?; [ "$_code" != 0 ] || _code=$_failure; }; }

_keep_results() {
    [ -n "$MAD_OUTPUT_CSV" ] && [ "$_node" = 0 ] || return 0
    _kept=$GPUYARD_OUTPUT/${MAD_OUTPUT_CSV##*/}
    for _file in "$_project/$MAD_OUTPUT_CSV" "$_project/$_directory/$MAD_OUTPUT_CSV"; do
        [ -f "$_file" ] || continue
        # By way of a copy, since either of the two may be a link to the other.
        _after cp "$_file" "$_kept.$$" && _after mv -f "$_kept.$$" "$_kept"
        return
    done
}

_shell=$(command -v bash || echo sh)
