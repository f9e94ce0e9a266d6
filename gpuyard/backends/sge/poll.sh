# shellcheck shell=sh
# Each is given the job's folder, and what its tasks' files end in.
# _missed FOLDER ENDING...: prints those that left the queue less than about a minute ago.
_missed() (
    cd "$1" 2> /dev/null && [ -s id ] || exit 0
    shift
    for _end; do [ -e "missed$_end" ] || true 2> /dev/null > "missed$_end"; done
    find . -maxdepth 1 -name 'missed*' -mmin -1
)
# _remove_broken FOLDER ENDING ID TASK: a task in Eqw never ends, and nor would the jobs that wait for it.
_remove_broken() {
    if [ "${_explained:-}" != "$3" ]; then
        _reasons=$(qstat -j "$3" | grep '^error reason') _explained=$3
        # Someone may have cleared the error since the queue was read, and the task may be running.
        _still=$(qstat -u "$(id -un)" -s p -g d | awk -v id="$3" '$1 == id && $5 ~ /E/ { print $NF }')
    fi
    printf '%s\n' "$_still" | grep -qx "${4:-..*}" || return 0
    _why=$(printf '%s\n' "$_reasons" | sed -n "s/^error reason *${4:-1}: *\(.*\[[0-9:]*\]: \)\{0,1\}//p" | tail -n 1)
    qdel "$3${4:+.$4}" > /dev/null 2>&1 || return 0
    echo "error ${_why:-it gave no reason} (Eqw)" | tee "$1/state$2" 2> /dev/null
}
# _accounts NAME SECONDS: qacct, and after each record of a job that was over a limit, its queue's h_rt.
_accounts() {
    timeout "$2" qacct -j "$1" 2> /dev/null | awk '
        $1 == "qname" { queue = $2 }
        $1 == "hostname" { host = $2 }
        $1 ~ /^(=+|hostname|taskid|failed|exit_status|ru_wallclock|maxvmem|category)$/ { print }
        $1 == "failed" && $2 == 37 && (instance = queue "@" host) ~ /^[A-Za-z0-9_.@-]+$/ {
            if (!(instance in limits)) {
                ask = "qconf -sq " instance " 2> /dev/null | grep ^h_rt"
                ask | getline limits[instance]
                close(ask)
            }
            print limits[instance]
        }'
}
