# shellcheck shell=sh disable=SC2034
# Slurm signals only a task's first process, which is this one. Elsewhere the script has had the signal itself, and a
# second one could interrupt it as it saves.
on_slurm() { [ -n "${SLURM_JOB_ID:-}" ] && [ "$SLURM_JOB_ID" = "${GPUYARD_JOB_ID:-}" ]; }

# Once, and to all below the script too, since it may be a shell that passes nothing on.
stop_script() {
    [ -n "$script" ] && [ -z "$told" ] || return 0
    told=1 family=" $script " known=''
    while [ "$family" != "$known" ]; do
        known=$family
        for stat in /proc/[0-9]*/stat; do
            read -r entry 2> /dev/null < "$stat" || continue
            pid=${entry%% *} parent=${entry##*) ? }
            case $family in *" $pid "*) ;; *" ${parent%% *} "*) family="$family$pid " ;; esac
        done
    done
    # shellcheck disable=SC2086
    kill -TERM $family 2> /dev/null
}

# await PID: a `wait` that no signal cuts short.
await() {
    while :; do
        woke=''
        wait "$1"
        ended=$?
        # bash can miss the end of a process that comes together with a signal, and would then wait for ever.
        if [ -z "$woke" ] || ! kill -0 "$1" 2> /dev/null; then break; fi
    done
    return "$ended"
}

# Runs a command for a shell that has work to do after it, and passes signals on. It sets $code, and $stopped if the
# command was told to stop.
supervise() {
    _start=$(mktemp -d) && mkfifo "$_start/pipe" || exit
    # shellcheck disable=SC2094
    exec 8<> "$_start/pipe" 9< "$_start/pipe"
    rm -rf "$_start"
    # The shell starts a background command with INT and QUIT ignored, and with no input.
    ! env --default-signal=INT true 2> /dev/null || set -- env --default-signal=INT,QUIT "$@"
    { command exec 7<&0; } 2> /dev/null || exec 7< /dev/null
    stopped='' script='' told=''
    trap 'woke=1 stopped=143; ! on_slurm || stop_script' TERM HUP INT
    trap 'woke=1; ! on_slurm || kill -USR1 "$script" 2> /dev/null' USR1
    trap 'woke=1; ! on_slurm || kill -USR2 "$script" 2> /dev/null' USR2
    # In the background, because a shell runs no trap while it has a command in the foreground.
    (exec 8>&- 9<&-; exec "$@") <&7 7<&- &
    # A new process loses a signal while it still has this shell's traps. It has shed them when it closes the pipe.
    exec 8>&-
    woke=1
    while [ -n "$woke" ]; do woke=''; read -r _ <&9; done
    exec 9<&-
    script=$!
    # The script was not yet there to get a signal that came before.
    [ -z "$stopped" ] || stop_script
    await "$script"
    code=$? script=''
}
