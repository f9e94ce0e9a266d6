# shellcheck shell=sh
# Runs the model inside all its wrappers, and writes down how it ended, since a wrapper may not pass that on.
trap : TERM INT
_late=0
if [ "$_GPUYARD_TIMEOUT" != 0 ] && command -v timeout > /dev/null; then
    # Not every `timeout` tells that it struck, and a model may exit with 0 when it is told to stop.
    sleep "$_GPUYARD_TIMEOUT" > /dev/null 2>&1 &
    _clock=$! _started=$(date +%s)
    timeout -k 20 "$_GPUYARD_TIMEOUT" "$@"
    _code=$?
    # Where the two have ended within the same moment, the clock gets to finish.
    [ $(($(date +%s) - _started)) -lt "$_GPUYARD_TIMEOUT" ] || sleep 0.2 2> /dev/null
    # Not TERM, which the clock loses if it has yet to run and still has this shell's trap.
    kill -s KILL "$_clock" 2> /dev/null
    if wait "$_clock" 2> /dev/null; then _code=124 _late=1; fi
else
    [ "$_GPUYARD_TIMEOUT" = 0 ] || echo "gpuyard: the image has no program timeout, so the model's time-out is not kept." >&2
    "$@"
    _code=$?
fi
# Scripts that tidy up may have emptied /tmp.
mkdir -p "$_GPUYARD_SCRATCH"
[ "$_late" = 0 ] || : > "$_GPUYARD_SCRATCH/late"
[ "$_code" = 0 ] || echo "$_code" >> "$_GPUYARD_SCRATCH/failed"
: > "$_GPUYARD_SCRATCH/ended"
exit "$_code"
