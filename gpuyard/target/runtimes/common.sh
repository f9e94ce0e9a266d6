# shellcheck shell=bash
# _contain RUNTIME...: runs the job under the first of them that this node has.
_contain() {
    local _runtime
    _own_step='[0-9]+' _gpus=$((_gpus + ${SLURM_GPUS_ON_NODE:-0} + ${SLURM_SHARDS_ON_NODE:-0}))
    [[ -r $_image ]] || { echo "gpuyard: $HOSTNAME cannot read the image $_image." >&2; return 1; }
    for _runtime; do
        "_has_$_runtime" || continue
        # enroot's hook for NVIDIA acts on these, and fails without its tool. The scheduler's fence stays in force.
        export NVIDIA_VISIBLE_DEVICES=void ENROOT_LOGIN_SHELL=n
        if ((_gpus)) && [[ -d /proc/driver/nvidia ]]; then
            if command -v nvidia-container-cli > /dev/null; then
                NVIDIA_VISIBLE_DEVICES=all
                unsquashfs -cat "$_image" etc/environment 2> /dev/null | grep -q ^NVIDIA_DRIVER_CAPABILITIES= ||
                    export NVIDIA_DRIVER_CAPABILITIES=${NVIDIA_DRIVER_CAPABILITIES:-compute,utility}
            elif [[ $_runtime != apptainer ]] && (($# > 1)) && _has_apptainer; then
                continue
            elif [[ $_runtime != apptainer ]]; then
                echo "gpuyard: $HOSTNAME has no nvidia-container-cli, so $_runtime cannot give a container its GPUs." \
                    "Ask your admin to install libnvidia-container-tools." >&2
                return 1
            fi
        fi
        # As under Docker, the shell that submitted the job does not leak into the container.
        _export=$(compgen -e | grep -E '^(PATH|HOME|USER|LOGNAME|(GPUYARD|ENROOT|NVIDIA|MELLANOX|PMIX)_.*)$' | paste -sd,)
        [[ ! -t 0 ]] || _export+=,TERM
        "_start_$_runtime"
        return
    done
    echo "gpuyard: $HOSTNAME has no container runtime for this job (it needs one of: $*)." \
        "Ask your admin to turn on gpuyard's role containers." >&2
    return 127
}
