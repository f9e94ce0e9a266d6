# shellcheck shell=sh
# Slurm sends TERM only to a task's first process. This is that process, and tells run.sh and all below it.
_forward() {
    _interrupted=1
    [ -z "$_forwarded" ] && [ -n "$_child" ] || return 0
    _forwarded=1 _family=" $_child " _before=
    while [ "$_family" != "$_before" ]; do
        _before=$_family
        for _stat in /proc/[0-9]*/stat; do
            read -r _line 2> /dev/null < "$_stat" || continue
            _pid=${_line%% *} _rest=${_line##*) ? }
            case $_family in *" $_pid "*) ;; *" ${_rest%% *} "*) _family="$_family$_pid " ;; esac
        done
    done
    # shellcheck disable=SC2086
    kill -TERM $_family 2> /dev/null
}

_child='' _forwarded='' _interrupted=0
trap _forward TERM INT
# The shell starts a background command with INT and QUIT ignored, which the model would inherit.
if env --default-signal=INT true 2> /dev/null; then set -- env --default-signal=INT,QUIT; else set --; fi
"$@" sh "$GPUYARD_FILES/run.sh" &
_child=$!
[ "$_interrupted" = 0 ] || _forward
while :; do
    _interrupted=0
    wait "$_child"
    _code=$?
    [ "$_interrupted" = 1 ] || exit "$_code"
done
