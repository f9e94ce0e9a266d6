# shellcheck shell=bash
_has_enroot() { command -v enroot > /dev/null; }
_start_enroot() {
    local _mount _flags=() _code _said
    # The image's /etc/rc sources rc.local before its entrypoint, and task.sh never returns.
    for _mount in "${_mounts[@]}" "$PWD/task.sh:/etc/rc.local:ro"; do
        _mount=${_mount// /\\040}
        _flags+=(--mount "${_mount%:*}:none:x-create=auto,rbind,${_mount##*:}")
    done
    # Unpacked, as pyxis does it. A mounted image would vanish at the first signal, before the job can save its work.
    if _said=$(_each_node bash -c "$(_as_script _enroot_unpack _is_over)" - "$_image" 2>&1); then
        _step bash -c "$(_as_script _enroot_task)" - "${_flags[@]}"
        _code=$?
    else
        echo "$_said" >&2
        echo "gpuyard: enroot cannot unpack the image, which takes local disk and up to 1 GB of the job's memory." >&2
        _code=1
    fi
    [[ $_ending == stopped ]] || _each_node bash -c "$(_as_script _enroot_remove)" &> /dev/null
    return "$_code"
}
# Also removes what stopped jobs have left on this node, since those can start no step to tidy up.
_enroot_unpack() {
    local _name
    # The node is in the name because enroot's folder is by default in the home, which nodes share.
    for _name in $(enroot list | grep -x "gpuyard-$HOSTNAME-[0-9]*"); do
        if _is_over "${_name##*-}"; then enroot remove --force "$_name"; fi
    done
    enroot create --force --name "gpuyard-$HOSTNAME-$GPUYARD_JOB_ID" "$1"
}
_enroot_remove() { enroot remove --force "gpuyard-$HOSTNAME-$GPUYARD_JOB_ID"; }
# enroot passes on only the variables that it is told of, and those of the scheduler differ between tasks.
_enroot_task() {
    local _name _flags=()
    for _name in $(compgen -e); do
        case $_name in PATH | PWD | SHLVL | _ | ENROOT_*) ;; *) _flags+=(--env "$_name") ;; esac
    done
    ENROOT_MOUNT_HOME=n ENROOT_REMAP_ROOT=n exec enroot start --rw "${_flags[@]}" "$@" \
        "gpuyard-$HOSTNAME-$GPUYARD_JOB_ID" /bin/sh /.gpuyard/task.sh
}
