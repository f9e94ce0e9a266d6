# shellcheck shell=sh
# What the node that runs a model has. On a cluster nobody knows that until the job starts.
# shellcheck disable=SC2154
_describe_gpus() {
    _architecture='' _product='' _version='' _usable=''
    if [ "$MAD_RUNTIME_NGPUS" = 0 ]; then _known_architecture='' _known_product=''
    elif [ "$MAD_GPU_VENDOR" != AMD ] && command -v nvidia-smi > /dev/null; then _describe_nvidia
    elif [ "$MAD_GPU_VENDOR" != NVIDIA ] && [ -d "$_kfd" ]; then _describe_amd
    elif ! _has_a_device; then _usable=0
    fi
    # The context's own values stand.
    export MAD_SYSTEM_GPU_ARCHITECTURE="${MAD_SYSTEM_GPU_ARCHITECTURE:-${_architecture:-$_known_architecture}}"
    export MAD_SYSTEM_GPU_PRODUCT_NAME="${MAD_SYSTEM_GPU_PRODUCT_NAME:-${_product:-$_known_product}}"
    export MAD_SYSTEM_HIP_VERSION="${MAD_SYSTEM_HIP_VERSION:-$_version}"
    _fact host "$(uname -n)"
    _fact architecture "$MAD_SYSTEM_GPU_ARCHITECTURE"
    for _skipped in $_skip_architectures; do
        echo " $MAD_SYSTEM_GPU_ARCHITECTURE " | tr _- '  ' | grep -qiF " $(echo "$_skipped" | tr _- '  ') " || continue
        _say "skipped, since skip_gpu_arch names $_skipped."
        # From any node: what the others measure without this one is not the model's result.
        echo "skipped skip_gpu_arch names $_skipped" >> "$GPUYARD_OUTPUT/$_facts"
        exit 0
    done
}

_describe_nvidia() {
    _names=$(nvidia-smi --query-gpu=name --format=csv,noheader) || { _usable=0; return; }
    _product=$(echo "$_names" | head -n 1)
    _architecture=$_product MAD_GPU_VENDOR=NVIDIA
    # Cards and their slices both count, which errs towards letting the job run.
    _usable=$(nvidia-smi -L | grep -c 'UUID: ')
    _version=$(nvidia-smi 2> /dev/null | sed -n 's/.*CUDA Version: *\([0-9.]*\).*/\1/p')
}

_describe_amd() {
    _usable=0 MAD_GPU_VENDOR=AMD
    for _properties in "$_kfd"/*/properties; do
        _gfx=$(sed -n 's/^gfx_target_version \([1-9]\)/\1/p' "$_properties" 2> /dev/null)
        _render=renderD$(sed -n 's/^drm_render_minor //p' "$_properties" 2> /dev/null)
        (: < "$_dev/dri/$_render") 2> /dev/null || continue
        _usable=$((_usable + 1))
        # An older driver does not tell it.
        [ -z "$_gfx" ] ||
            _architecture=$(printf 'gfx%d%x%x' $((_gfx / 10000)) $((_gfx / 100 % 100)) $((_gfx % 100)))
        _product=$(cat "/sys/class/drm/$_render/device/product_name" 2> /dev/null)
    done
    _version=$(hipconfig --version 2> /dev/null | cut -d . -f 1,2)
}

# For an image with no program to count GPUs with. WSL, Jetson and other vendors have devices of their own.
_has_a_device() {
    set -- "$_dev"/dxg
    [ "$MAD_GPU_VENDOR" = AMD ] || set -- "$@" "$_dev"/nvidia[0-9]* "$_dev"/nvgpu "$_dev"/nvhost-gpu
    [ "$MAD_GPU_VENDOR" = NVIDIA ] || set -- "$@" "$_dev"/dri/renderD*
    [ -n "$MAD_GPU_VENDOR" ] || set -- "$@" "$_dev"/accel*
    for _device; do [ ! -e "$_device" ] || return 0; done
    return 1
}
_kfd=/sys/class/kfd/kfd/topology/nodes _dev=/dev

_check_gpus() {
    [ "$_verbose_check" = 0 ] ||
        _say "$(uname -n) shows ${_usable:-an unknown number of} GPUs in working order, and the job needs $MAD_RUNTIME_NGPUS."
    [ "$_node_check" = 1 ] && [ -n "$_usable" ] && [ "$_usable" -lt "$MAD_RUNTIME_NGPUS" ] || return 0
    _say "$(uname -n) has no more than $_usable of the job's $MAD_RUNTIME_NGPUS GPUs in working order."
    return 1
}

# Only variables that tune the GPU libraries are listed, since any other may hold a secret.
_report_system() {
    [ -n "$_system_report" ] && [ "$_node" = 0 ] || return 0
    for _command in 'uname -a' 'cat /etc/os-release' 'head -n 3 /proc/meminfo' lscpu nvidia-smi 'nvidia-smi topo -m' \
        'rocm-smi --showproductname --showdriverversion --showtopo' 'python3 --version' \
        "env | grep -E '^(MAD_SYSTEM|[NR]CCL|CUDA|HIP|HSA|ROCR|MIOPEN|OMP)_' | grep -vE 'TOKEN|PASS|SECRET|KEY|://.*@' | sort"; do
        command -v "${_command%% *}" > /dev/null || continue
        echo "## $_command"
        eval "$_command"
    done > "$GPUYARD_OUTPUT/$_system_report" 2>&1 < /dev/null
    return 0
}
