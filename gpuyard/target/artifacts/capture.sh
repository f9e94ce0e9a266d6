# shellcheck shell=sh disable=SC2154,SC2317
# Sourced by a task in its container: runs the task's script again below it, then copies the outputs to the box.
_make_room() {
    mkdir -p "${2%/*}/" 2> /dev/null
    # Unprivileged runtimes make the image's folders ours, but keep their modes.
    [ -w "${2%/*}/" ] || [ -w "$2" ] || chmod u+w "${2%/*}/" 2> /dev/null || {
        echo "gpuyard: it cannot write to ${2%/*}/, where the output \"$1\" belongs." >&2
        exit 1
    }
}
_check() {
    [ -f "$2" ] || [ -d "$2" ] || {
        printf 'gpuyard: it has no output "%s": the command left no file or folder at %s.\n' "$1" "$2" >&2
        _code=1
    }
}
_capture() {
    mkdir "/.gpuyard-storage/made/$1" && cp -aH "$2" "/.gpuyard-storage/made/$1/$1" && return
    printf 'gpuyard: it cannot copy the output "%s" from %s.\n' "$1" "$2" >&2
    exit 1
}
_hear() {
    _woke=1
    case $1 in TERM | INT | "$_checkpoint") _stopped=1 ;; esac
    [ -z "$_pass_on" ] || [ -z "$_task" ] || kill -s "$1" "$_task" 2> /dev/null
}

_each_output _make_room
_task='' _stopped='' _code=''
# shellcheck disable=SC2064
for _name in HUP INT QUIT TERM USR1 USR2 URG; do trap "_hear $_name" "$_name"; done
# A shell starts what it puts in the background with INT and QUIT ignored.
_restore='env --default-signal=INT,QUIT'
$_restore /bin/sh -c : 2> /dev/null || _restore=
[ -z "$_stopped" ] || exit 143
GPUYARD_CAPTURED=1 $_restore /bin/sh /.gpuyard/task.sh &
_task=$! _woke=1
while [ -n "$_woke" ]; do
    _woke=
    wait "$_task" 2> /dev/null
    _answer=$?
    # A shell may forget a task that ends just as a signal comes.
    [ "$_answer" = 127 ] && [ -n "$_code" ] || _code=$_answer
done
_task=
[ "$_code" = 0 ] || exit "$_code"
# A program that exits with 0 when it is told to stop has not done its work.
[ -z "$_stopped" ] || exit 143
_each_output _check
[ "$_code" = 0 ] || exit "$_code"
_each_output _capture
: > /.gpuyard-storage/captured
exit
