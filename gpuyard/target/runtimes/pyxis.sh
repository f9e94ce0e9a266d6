# shellcheck shell=bash
_has_pyxis() { [[ $(srun --help 2> /dev/null) == *--container-image* ]]; }
_start_pyxis() {
    # Unless they are named, these come from the image, or from whichever task started the container.
    _step --container-image="$_image" --container-mounts="$(IFS=,; echo "${_mounts[*]}")" \
        --container-writable --no-container-mount-home --no-container-remap-root --no-container-entrypoint \
        --container-env=HOME,CUDA_VISIBLE_DEVICES,ROCR_VISIBLE_DEVICES,NVIDIA_VISIBLE_DEVICES,PMI_RANK \
        /bin/sh /.gpuyard/task.sh
}
