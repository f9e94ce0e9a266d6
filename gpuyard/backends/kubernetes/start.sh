# shellcheck shell=sh disable=SC2154,SC2317
# One stream, so that the log has the lines in the order in which they were printed.
exec 2>&1
# Only in a container of its own does /proc show the job's processes and no more.
if [ "$0" != /.gpuyard/start.sh ] || { [ "$$" != 1 ] && [ "$PPID" != 1 ]; }; then
    echo "gpuyard: start.sh cannot run outside a container of its own."
    exit 1
fi
_tee=''
# Signals the job's processes, and fails if there are none.
_everyone() {
    _none=1
    for _pid in /proc/[0-9]*; do
        case ${_pid#/proc/} in 1 | "$$" | "$_tee") ;; *) ! kill "-$1" "${_pid#/proc/}" 2> /dev/null || _none=0 ;; esac
    done
    return "$_none"
}
_pause() { sleep 0.25 2> /dev/null || sleep 1; }
_tick() { read -r _now _ < /proc/uptime && _now=${_now%.*}${_now#*.} && _now=${_now#0}; }
_is_past() { _tick && [ $((_now - $1)) -ge $(($2 * 100)) ]; }
_told=''
for _signal in $_stop_signals; do trap '_told=1' "$_signal"; done

_leave() {
    _everyone TERM
    _tick
    _since=$_now
    while _everyone 0 && ! _is_past "$_since" "$2"; do _pause; done
    _everyone KILL
    if ! _save_writes "$_code"; then
        echo "gpuyard: what the job wrote in its snapshot could not be copied to its output."
        [ "$1" != 0 ] || exit 1
    fi
    exit "$1"
}
# The container's end would take the last lines from tee.
_close_log() {
    exec > /dev/null 2>&1
    _tick
    _since=$_now
    while kill -0 "$_tee" && ! _is_past "$_since" 20; do _everyone KILL; _pause; done
    kill -0 "$_tee" || ! wait "$_tee" || : > "$_log.whole"
}
_stop_if_told() {
    [ -n "$_told" ] || return 0
    echo "gpuyard: it was stopped by a signal to its pod."
    : > /.gpuyard-state/stopped
    _leave "$_stopped" "$_grace"
}

echo "$_first_line"
# The container that looks after the output has to be listening before this one can end.
_tick
_since=$_now
until [ -e /.gpuyard-state/listening ] || _is_past "$_since" 20; do _pause; done

if [ -n "$_logs" ]; then
    _log=$_logs/$GPUYARD_POD.log
    if ! touch "$_log" || [ ! -w /.gpuyard-output ]; then
        echo "gpuyard: $(uname -n) cannot write to the claim for the output as the user $(id -u), so the command was" \
            "not run. Set securityContext.fsGroup with --pod-patch." | tee /dev/termination-log
        exit 1
    fi
    rm -f "$_log.whole" && mkfifo /.gpuyard-state/log || exit
    # shellcheck disable=SC2086
    (trap '' $_stop_signals HUP && exec tee -a "$_log") < /.gpuyard-state/log &
    _tee=$!
    exec > /.gpuyard-state/log 2>&1
    trap _close_log EXIT
fi

export GPUYARD_ATTEMPT=$((${GPUYARD_FAILURES:-0} + 1))
[ "$GPUYARD_ATTEMPT" = 1 ] || echo "gpuyard: attempt $GPUYARD_ATTEMPT, since a pod was lost."
if [ -n "$_is_array" ]; then
    # shellcheck disable=SC2086
    if [ -n "$_indices" ]; then set -- $_indices && shift "$GPUYARD_POD"; else set -- "$GPUYARD_POD"; fi
    export GPUYARD_ARRAY_INDEX="$1" GPUYARD_NODE_RANK=0
else
    export GPUYARD_NODE_RANK="$GPUYARD_POD"
fi
unset GPUYARD_FAILURES GPUYARD_POD
[ "$GPUYARD_NODE_RANK" != 0 ] || rm -f "$_endpoint"

if [ -n "$_code" ]; then
    _unzip='cat'
    [ ! -e /.gpuyard/code/000.gz ] || _unzip='gzip -dc'
    if ! cat /.gpuyard/code/* | $_unzip | (cd "$_code" && tar -xpof -); then
        echo "gpuyard: the code could not be unpacked. The image needs tar, and for more than 900 kB also gzip."
        exit 1
    fi
    _copy=$_written${GPUYARD_ARRAY_INDEX:+.$GPUYARD_ARRAY_INDEX}
    [ "$GPUYARD_NODE_RANK" = 0 ] || _copy=$_copy.node$GPUYARD_NODE_RANK
    [ -z "$_written" ] || _watch_writes "$_code" "$_copy"
fi

if command -v getent > /dev/null; then
    _is_up() { getent hosts "$1"; }
elif command -v python3 > /dev/null; then
    _is_up() { python3 -IS -c 'import socket, sys; socket.getaddrinfo(sys.argv[1], None)' "$1"; }
elif command -v ping > /dev/null; then
    # It names the address even where it may not send. Unlike busybox's nslookup, it resolves as programs do.
    _is_up() { case $(ping -c 1 -W 1 "$1" 2>&1) in *PING*) ;; *) return 1 ;; esac; }
else
    [ "$GPUYARD_NODES" = 1 ] || echo "gpuyard: without getent, python3 or ping, this pod cannot wait for the others."
    _is_up() { :; }
fi
_missing='' _peer=0
while [ "$_peer" -lt "$GPUYARD_NODES" ] && [ "$GPUYARD_NODES" != 1 ]; do
    _missing="$_missing $_peer" _peer=$((_peer + 1))
done
while [ -n "$_missing" ]; do
    _left=''
    for _peer in $_missing; do
        _is_up "$_name-$_peer.$_name" > /dev/null 2>&1 || _left="$_left $_peer"
    done
    _missing=$_left
    _stop_if_told
    if [ -n "$_missing" ] && _is_past "$_since" "$_gather"; then
        echo "gpuyard: after $_gather s, these pods have not started:$_missing. Giving up, to free the GPUs."
        exit "$_not_gathered"
    fi
    [ -z "$_missing" ] || sleep 1
done
_stop_if_told

# A shell starts its background commands deaf to two signals.
_start=/bin/sh
! env --default-signal=INT,QUIT /bin/sh -c : 2> /dev/null || _start='env --default-signal=INT,QUIT /bin/sh'
_tick
_began=$_now _tasks='' _rank=0
while [ "$_rank" -lt "$GPUYARD_TASKS_PER_NODE" ]; do
    GPUYARD_RANK=$((GPUYARD_NODE_RANK * GPUYARD_TASKS_PER_NODE + _rank)) GPUYARD_LOCAL_RANK=$_rank \
        $_start /.gpuyard/task.sh &
    _tasks="$_tasks $!" _rank=$((_rank + 1))
done
while [ -n "$_tasks" ]; do
    _pause
    _left='' _status=0
    for _task in $_tasks; do
        if kill -0 "$_task" 2> /dev/null; then
            _left="$_left $_task"
        else
            wait "$_task" 2> /dev/null || _status=$?
        fi
    done
    _tasks=$_left
    # A program that exits with 0 when it is told to stop has not done its work.
    _stop_if_told
    case $_status in "$_timed_out" | "$_not_gathered" | "$_stopped")
        echo "gpuyard: the command exited with $_status, which gpuyard uses itself. It is reported as 1."
        _status=1
        ;;
    esac
    [ "$_status" = 0 ] || _leave "$_status" 2
    if [ -n "$_tasks" ] && [ -n "$_limit" ] && _is_past "$_began" "$_limit"; then
        echo "$_timed_out_line after $_limit s."
        _leave "$_timed_out" "$_grace"
    fi
done
# A pod's name goes with it, and a peer's DNS may still remember that there was none.
until [ -n "$_told" ] || _is_past "$_began" "$_least"; do _pause; done
_leave 0 2
