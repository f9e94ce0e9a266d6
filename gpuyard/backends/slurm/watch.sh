# shellcheck shell=sh disable=SC2154
# Sourced by each task of a job with a checkpoint, in its container, with $_signal, $_script and $_notes set.
# Slurm signals only a task's first process, so this stays to be that one, and passes the signal on to all below it.
# $_notes is shared by the tasks and checkpoint.sh, and its first line says what began the end of this attempt.
_note() { echo "$1" >> "$_notes"; }
# Sets $_family to the task and its descendants. A container runtime's own helpers are not among them.
_find_family() {
    _pairs='' _family=" $_task " _known=''
    for _file in /proc/[0-9]*/stat; do
        { read -r _line < "$_file"; } 2> /dev/null || continue
        _parent=${_line##*) ? }
        _pairs="$_pairs ${_line%% *}:${_parent%% *}"
    done
    while [ "$_known" != "$_family" ]; do
        _known=$_family
        for _pair in $_pairs; do
            case $_family in *" ${_pair%:*} "*) ;; *" ${_pair#*:} "*) _family="$_family${_pair%:*} " ;; esac
        done
    done
}
_send() {
    _find_family
    for _pid in $_family; do kill -s "$1" "$_pid" 2> /dev/null; done
}
_is_alive() { { read -r _line < "/proc/$1/stat"; } 2> /dev/null && [ "${_line##*) Z }" = "$_line" ]; }
_act() {
    if [ "$_heard" = terminated ]; then
        # TERM may be all that there is of a preemption. If it is a cancel or another task's crash, the notes say so.
        sleep 1
        _line=
        read -r _line < "$_notes"
        case $_line in cancelled | failed) _sent=TERM; _send TERM; return ;; esac
    fi
    _note "$_heard" && _noted=1
    _sent=$_signal
    _send "$_signal"
}

_heard='' _sent='' _noted='' _task='' _code=''
# shellcheck disable=SC2064
for _other in HUP INT QUIT USR1 USR2; do trap "_woke=1; kill -s $_other \$_task" "$_other"; done
trap '_woke=1 _heard=${_heard:-signalled}' "$_signal"
trap '_woke=1 _heard=${_heard:-terminated}' TERM
# checkpoint.sh warns with WINCH, because that harms no process that is not ready for it.
trap '_woke=1 _heard=${_heard:-warned}' WINCH
# A shell starts what it puts in the background with INT and QUIT ignored.
_restore='env --default-signal=INT,QUIT'
$_restore true 2> /dev/null || _restore=
GPUYARD_WATCHED=1 $_restore /bin/sh "$_script" &
_task=$! _woke=1
while [ -n "$_woke" ]; do
    [ -z "$_heard" ] || [ -n "$_sent" ] || _act
    _woke=
    wait "$_task"
    _answer=$?
    # A shell may forget a task that ends just as a signal comes.
    [ "$_answer" = 127 ] && [ -n "$_code" ] || _code=$_answer
done
if [ -z "$_noted" ]; then
    [ -z "$_sent" ] || [ "$_code" != 0 ] || _code=143
    # Where Slurm signals every process, the task may die of TERM before it comes here. That is no crash.
    case $_code in 0 | 143) ;; *) _note failed ;; esac
    exit "$_code"
fi
# A wrapper that died of the signal has left behind the program that is saving its work.
if [ "$_code" -gt 128 ]; then
    for _pid in $_family; do while _is_alive "$_pid"; do sleep 1; done; done
fi
# Any other code would have Slurm stop the tasks that are still saving.
exit 0
