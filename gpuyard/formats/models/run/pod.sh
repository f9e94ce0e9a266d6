# shellcheck shell=sh
# On Kubernetes no host prepares a job, so each pod gets the model's data and repository itself.
# shellcheck disable=SC2154,SC2034,SC2030,SC2031
_logins=${GPUYARD_LOGINS:-} _homes='' _kinds='' _sizes='' _data_seconds=0
unset GPUYARD_LOGINS

# _stage WHAT REQUEST_FILE: sets _kind, _size and _path.
_stage() {
    if ! python3 -I -c 'import sys; sys.exit(sys.version_info < (3, 9))' 2> /dev/null; then
        _say "error: the image has no python3 of 3.9 or newer, which a pod needs to fetch $1." \
            "Install it there, or put the files in the image or on the claim of k8s.data_pvc."
        return 1
    fi
    _since=$(date +%s)
    _answer=$(printf %s "$_logins" | python3 -I "$GPUYARD_FILES/stage.py" "$GPUYARD_FILES/$2") || return
    _data_seconds=$((_data_seconds + $(date +%s) - _since))
    _kind=${_answer%%|*} _answer=${_answer#*|}
    _size=${_answer%%|*} _path=${_answer#*|}
}

# _in_place KIND PATH: a folder that the node lacks is mounted as an empty one.
_in_place() {
    _kind=$1 _size='' _path=$2
    [ -f "$2" ] || [ -n "$(ls -A "$2" 2> /dev/null)" ]
}

# _custom FOLDER SHARED COMMAND_TEXT: the first pod fills a shared folder, and the others wait.
_custom() {
    _kind=custom _size='' _path=$1/files _ready=$1/ready-$GPUYARD_JOB_ID _since=$(date +%s)
    mkdir -p "$_path" || return
    if [ "$2" = 0 ] || [ "$_node" = 0 ]; then
        (
            cd "$_path" || exit
            export MAD_DATAHOME="${_homes#,}${_homes:+,}$_path"
            exec 9< .
            flock 9 2> /dev/null || :
            eval "\"\$_shell\" $3"
        ) && : > "$_ready" || return
        find "$1" -maxdepth 1 -name 'ready-*' -mtime +30 -exec rm -f {} + 2> /dev/null
    fi
    # Listing the folder makes an NFS client forget that the name was missing.
    until [ -e "$_ready" ]; do
        [ "$_stopped" = 0 ] || return "$_stopped"
        sleep 1
        ls "$1" > /dev/null
    done
    _data_seconds=$((_data_seconds + $(date +%s) - _since))
}

# _data_is_at HOME: only root can make the link, and MAD_DATAHOME is true without it.
_data_is_at() {
    if [ ! -e "$1" ] && mkdir -p "${1%/*}/" 2> /dev/null && ln -s "$_path" "$1" 2> /dev/null; then _path=$1; fi
    _homes=$_homes,$_path _kinds=$_kinds,$_kind _sizes=$_sizes,$_size
    export MAD_DATAHOME="${_homes#,}"
    _fact data_provider_type "${_kinds#,}"
    case $_sizes in *[!,]*) _fact data_size "${_sizes#,}" ;; esac
    _fact data_download_duration "$_data_seconds"
}
