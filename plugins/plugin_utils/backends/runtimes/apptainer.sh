# shellcheck shell=bash
_has_apptainer() { _apptainer=$(command -v apptainer || command -v singularity); }
_start_apptainer() {
    local _mount _flags=() _first=:
    for _mount in "${_mounts[@]}"; do _flags+=(--bind "$_mount"); done
    if ((_gpus)) && [[ -d /proc/driver/nvidia ]]; then _flags+=(--nv); fi
    [[ $_image == *.sif ]] || _first=$_read_environment
    _step "$_apptainer" --quiet exec --no-eval --no-mount home,cwd --writable-tmpfs --pwd / "${_flags[@]}" "$_image" \
        /bin/sh -c "$_first; . /.gpuyard/task.sh"
}
# Apptainer does not read the variables of an image in enroot's layout, nor should they undo --nv or the scheduler.
# shellcheck disable=SC2016,SC1003
_read_environment='[ ! -r /etc/environment ] || while IFS= read -r _line || [ -n "$_line" ]; do
    case ${_line%%=*} in "" | "$_line" | [0-9]* | *[!A-Za-z0-9_]* | HOME | NVIDIA_VISIBLE_DEVICES) continue ;; esac
    _value=${_line#*=}
    case $_value in \"*\" | \'\''*\'\'') _value=${_value#?} _value=${_value%?} ;; esac
    case $_line in
        CUDA_VISIBLE_DEVICES=*) _value=${CUDA_VISIBLE_DEVICES:-$_value} ;;
        ROCR_VISIBLE_DEVICES=*) _value=${ROCR_VISIBLE_DEVICES:-$_value} ;;
        LD_LIBRARY_PATH=*) [ ! -e /.singularity.d/libs/libcuda.so.1 ] || _value=$_value:/.singularity.d/libs ;;
    esac
    command export "${_line%%=*}=$_value"
done < /etc/environment'
