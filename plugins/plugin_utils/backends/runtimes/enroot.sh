# shellcheck shell=bash
_has_enroot() { command -v enroot > /dev/null; }
_start_enroot() {
    local _root=$_image _mount _flags=() _code
    # The image's /etc/rc sources rc.local before its entrypoint, and task.sh never returns.
    for _mount in "${_mounts[@]}" "$PWD/task.sh:/etc/rc.local:ro"; do
        _mount=${_mount// /\\040}
        _flags+=(--mount "${_mount%:*}:none:x-create=auto,rbind,${_mount##*:}")
    done
    if ! { command -v squashfuse && command -v fuse-overlayfs && [[ -w /dev/fuse ]]; } > /dev/null; then
        _root=gpuyard-$GPUYARD_JOB_ID
        _each_node enroot create --force --name "$_root" "$_image" > /dev/null || return
    fi
    _step bash -c "$(declare -f _enroot_task); _enroot_task \"\$@\"" - "${_flags[@]}" "$_root" /bin/sh /.gpuyard/task.sh
    _code=$?
    [[ $_root == "$_image" ]] || _each_node enroot remove --force "$_root"
    return "$_code"
}
# enroot passes on only the variables that it is told of, and those of the scheduler differ between tasks.
_enroot_task() {
    local _name _flags=()
    for _name in $(compgen -e); do
        case $_name in PATH | HOME | PWD | SHLVL | _ | ENROOT_*) ;; *) _flags+=(--env "$_name") ;; esac
    done
    ENROOT_MOUNT_HOME=n ENROOT_REMAP_ROOT=n exec enroot start --rw "${_flags[@]}" "$@"
}
