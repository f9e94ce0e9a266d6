# shellcheck shell=bash
_has_apptainer() { _apptainer=$(command -v apptainer || command -v singularity); }
_start_apptainer() {
    local _mount _code _flags=(--no-eval --no-mount "home,cwd${_scratch:+,tmp}" --pwd /) _first=: _own_home=yes
    for _mount in "${_mounts[@]}"; do
        _flags+=(--bind "$_mount")
        _mount=${_mount%:*} _mount=${_mount##*:}
        if [[ $HOME/ == "${_mount%/}"/* || $_mount == "$HOME"/* ]]; then _own_home=''; fi
    done
    if ((_gpus)) && [[ -d /proc/driver/nvidia ]]; then _flags+=(--nv); fi
    [[ $_image == *.sif ]] || _first=$_read_environment
    # An Apptainer from a module may need these. It hands none of them to the container.
    if declare -F _load_modules > /dev/null; then
        _export=$({ echo "$_export"; compgen -e | grep -E '^(LD_LIBRARY_PATH|(APPTAINER|SINGULARITY)_.*)$'; } | paste -sd,)
    fi
    _step bash -c "$(_as_script _apptainer_task _make_scratch _remove_scratch _is_over)" - "$_apptainer" "$_image" \
        "$_own_home" "${_flags[@]}" "$_image" /bin/sh -c "$_first; . /.gpuyard/task.sh"
    _code=$?
    # A stopped job can start no step, so what it leaves on other nodes goes with the user's next job there.
    if ((GPUYARD_NODES == 1)) || [[ $_ending == stopped ]]; then _remove_roots; else
        _each_node bash -c "$(_as_script _remove_roots _remove_scratch)" &> /dev/null
    fi
    return "$_code"
}
# _apptainer_task PROGRAM IMAGE OWN_HOME ARGUMENT...: with a root on the node's disk, since Apptainer's own holds 64 MB.
_apptainer_task() {
    local _how _root _scratch
    if _make_scratch && mkdir -p "$_scratch/root/upper$HOME"; then
        # Where Apptainer is setuid, a folder can be an overlay only in a user namespace.
        for _how in '' --userns; do
            _root=(--overlay "$_scratch/root" ${_how:+"$_how"})
            if "$1" --quiet exec --no-mount home,cwd,tmp "${_root[@]}" --pwd / "$2" /bin/sh -c ': > /.gpuyard-root' \
                &> /dev/null < /dev/null; then exec "$1" --quiet exec "${_root[@]}" "${@:4}"; fi
        done
        [[ -z $3 ]] || set -- "${@:1:3}" --bind "$_scratch/root/upper$HOME:$HOME" "${@:4}"
    fi
    echo "gpuyard: Apptainer on $HOSTNAME takes no folder as an overlay, so the root holds only 64 MB." \
        "/tmp and the home folder hold more." >&2
    exec "$1" --quiet exec --writable-tmpfs "${@:4}"
}
_remove_roots() {
    local _scratch
    for _scratch in "${GPUYARD_STAGE:-/var/tmp}/gpuyard-job-$HOSTNAME-$GPUYARD_JOB_ID".??????; do
        if [[ -O $_scratch && ! -L $_scratch && -d $_scratch/root ]]; then _remove_scratch; fi
    done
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
