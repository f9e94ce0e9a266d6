# shellcheck shell=sh disable=SC2154,SC2317
# One stream, so that the log has the lines in the order in which they were printed.
exec 2>&1
# Docker signals only the first process. Below its init, -1 is every other process of this container and no more.
if [ "$PPID" != 1 ] || [ "$0" != /.gpuyard/start.sh ]; then
    echo "gpuyard: start.sh cannot run outside a container of its own."
    exit 1
fi
# Without "--", which busybox takes for a bad number: it would send the signal, and still fail.
_everyone() { kill "-$1" -1 2> /dev/null; }
_told=''
trap '_told=stop; _everyone TERM' TERM
trap '_told=stop; _everyone INT' INT
# shellcheck disable=SC2064
[ -z "$_checkpoint" ] || trap "_told=\${_told:-checkpoint}; _everyone $_checkpoint" "$_checkpoint"

# A shell starts its background commands deaf to two signals.
_start=/bin/sh
! env --default-signal=INT,QUIT /bin/sh -c : 2> /dev/null || _start='env --default-signal=INT,QUIT /bin/sh'
_tasks='' _rank=0
while [ "$_rank" -lt "$GPUYARD_TASKS" ]; do
    GPUYARD_RANK=$_rank GPUYARD_LOCAL_RANK=$_rank $_start /.gpuyard/task.sh &
    _tasks="$_tasks $_rank:$!" _rank=$((_rank + 1))
done

_pause() { sleep 0.1 2> /dev/null || sleep 1; }
if [ "$GPUYARD_TASKS" = 1 ] && [ -z "$_told" ]; then
    wait "$!" 2> /dev/null
    _code=$?
    [ -n "$_told" ] || exit "$_code"
fi
# A signal ends `wait` early, and it takes only one process. So from here on they are polled.
_code=0
while [ -n "$_tasks" ]; do
    _left=''
    for _task in $_tasks; do
        if kill -0 "${_task#*:}" 2> /dev/null; then
            _left="$_left $_task"
            continue
        fi
        wait "${_task#*:}" 2> /dev/null || _code=$?
        if [ "$_code" != 0 ] && [ -z "$_told" ]; then
            # The others would wait for it for ever. They end with the container.
            echo "gpuyard: task ${_task%:*} failed."
            exit "$_code"
        fi
    done
    _tasks=$_left
    [ -z "$_tasks" ] || _pause 2> /dev/null
done
[ -n "$_told" ] || exit 0

# A wrapper may die of a signal while the program below it is still saving its work.
if [ "$_told" = stop ] || [ "$_code" -gt 128 ]; then
    while _everyone 0; do _pause 2> /dev/null; done
fi
echo "gpuyard: it was stopped by a signal to its container."
# A program that exits with 0 when it is told to stop has not done its work.
[ "$_code" != 0 ] || _code=143
exit "$_code"
