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
    local _name _flags=() _unmounted _code
    for _name in $(compgen -e); do
        case $_name in PATH | PWD | SHLVL | _ | ENROOT_*) ;; *) _flags+=(--env "$_name") ;; esac
    done
    # enroot gives a mount about 0.1 s, too little on a busy node. It sources --conf once the mount is there.
    _unmounted=$(mktemp) && printf 'rm -f %q\n' "$_unmounted" > "$_unmounted" || return
    trap : HUP INT TERM USR1 USR2
    for _ in 1 2 3 4 5; do
        ENROOT_MOUNT_HOME=n ENROOT_REMAP_ROOT=n enroot start --rw --conf "$_unmounted" "${_flags[@]}" "$@"
        _code=$?
        [[ -e $_unmounted ]] || return "$_code"
        sleep 1
    done
    rm -f "$_unmounted"
    return 1
}
