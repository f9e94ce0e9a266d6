# shellcheck shell=bash
_has_apptainer() { _apptainer=$(command -v apptainer || command -v singularity); }
_start_apptainer() {
    local _mount _flags=() _first=: _root=(--writable-tmpfs)
    for _mount in "${_mounts[@]}"; do _flags+=(--bind "$_mount"); done
    if ((_gpus)) && [[ -d /proc/driver/nvidia ]]; then _flags+=(--nv); fi
    [[ $_image == *.sif ]] || _first=$_read_environment
    [[ -z ${_scratch:-} ]] || _find_root
    _step "$_apptainer" --quiet exec --no-eval --no-mount "home,cwd${_scratch:+,tmp}" "${_root[@]}" --pwd / "${_flags[@]}" "$_image" \
        /bin/sh -c "$_first; . /.gpuyard/task.sh"
}
# A root that is written to the node's disk. Where Apptainer is setuid, a folder can be that only in a user namespace.
_find_root() {
    local _how
    mkdir "$_scratch/root" || return
    for _how in '' --userns; do
        _root=(--overlay "$_scratch/root")
        [[ -z $_how ]] || _root+=("$_how")
        "$_apptainer" --quiet exec --no-mount home,cwd,tmp "${_root[@]}" --pwd / "$_image" \
            /bin/sh -c ': > /.gpuyard-root' &> /dev/null && return
    done
    echo "gpuyard: Apptainer on $HOSTNAME takes no folder as an overlay, so the root holds only 64 MB. /tmp holds more." >&2
    _root=(--writable-tmpfs)
}
# Apptainer does not read the variables of an image in enroot's layout, nor should they undo the scheduler's.
# shellcheck disable=SC2016,SC1003
_read_environment='[ ! -r /etc/environment ] || while IFS= read -r _line || [ -n "$_line" ]; do
    case ${_line%%=*} in "" | "$_line" | [0-9]* | *[!A-Za-z0-9_]* | HOME | NVIDIA_VISIBLE_DEVICES) continue ;; esac
    _value=${_line#*=}
    case $_value in \"*\" | \'\''*\'\'') _value=${_value#?} _value=${_value%?} ;; esac
    case $_line in
        CUDA_VISIBLE_DEVICES=*) _value=${CUDA_VISIBLE_DEVICES:-$_value} ;;
        ROCR_VISIBLE_DEVICES=*) _value=${ROCR_VISIBLE_DEVICES:-$_value} ;;
    esac
    command export "${_line%%=*}=$_value"
done < /etc/environment'
