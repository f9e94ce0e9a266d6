# shellcheck shell=sh
# A program without its GPUs often runs on the CPU and succeeds. Only evidence stops a job: where nothing shows that
# the machine has NVIDIA's or AMD's GPUs, they may be another vendor's, or remote.
_any() { for _path; do [ ! -e "$_path" ] || return 0; done; return 1; }
_no_gpus() {
    _why="gpuyard: $(uname -n 2> /dev/null || echo it) $1"
    echo "$_why" >&2
    [ ! -w /dev/termination-log ] || echo "$_why" > /dev/termination-log
    exit 1
}
# _on_bus VENDOR:CLASS, or the start of the class.
_on_bus() {
    for _path in /sys/bus/pci/devices/*; do
        { read -r _maker < "$_path/vendor" && read -r _class < "$_path/class"; } 2> /dev/null || continue
        case $_maker:$_class in "$1"*) return ;; esac
    done
    return 1
}
_must_open() {
    case $(LC_ALL=C /bin/sh -c ': < "$0"' "$1" 2>&1) in *"Permission denied"* | *"not permitted"*)
        _no_gpus "cannot open $1, so the job has no GPU. Ask your admin for access, often by the group render or video."
    esac
}
# Whether the loader finds libcuda.so.1, or we cannot tell. A stub for linking, or an empty file, is not the driver's.
_finds_libcuda() (
    case ${LD_PRELOAD:-}:${LD_LIBRARY_PATH:-} in *libcuda.so* | *[$]*) exit 0 ;; esac
    _folders=${LD_LIBRARY_PATH:-}:/lib:/lib64:/usr/lib:/usr/lib64
    for _path in /lib/*-linux-gnu /usr/lib/*-linux-gnu; do _folders=$_folders:$_path; done
    ! _any /lib/ld-musl-* || _folders=$_folders:/usr/local/lib
    for _path in /etc/ld-musl-*.path; do
        [ ! -r "$_path" ] || while read -r _line || [ -n "$_line" ]; do _folders=$_folders:$_line; done < "$_path"
    done
    IFS=':;
'
    set -f
    for _path in $_folders; do
        case ${_path%/} in */stubs) ;; *) [ ! -s "${_path:-.}/libcuda.so.1" ] || exit 0 ;; esac
    done
    [ -e /etc/ld.so.cache ] || exit 1
    _names=$(LC_ALL=C tr '\000' '\n' < /etc/ld.so.cache) || exit 0
    for _path in $_names; do
        case $_path in */stubs/*) ;; /*/libcuda.so.1) [ ! -s "$_path" ] || exit 0 ;; esac
    done
    exit 1
) 2> /dev/null
_need_libcuda() {
    _finds_libcuda && return
    # Where GKE, NixOS and some clusters keep it, and leave the path to the user.
    for _path in /usr/local/nvidia/lib64 /run/opengl-driver/lib /usr/lib64/nvidia /cm/local/apps/cuda/libs/current/lib64; do
        [ -s "$_path/libcuda.so.1" ] || continue
        export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$_path"
        return
    done
    _no_gpus "has no libcuda.so.1 on the job's library path, so the job cannot use its GPUs. The container's runtime \
has to bring NVIDIA's driver, or LD_LIBRARY_PATH has to name its folder."
}
# _check_gpus VENDOR, which is empty unless the scheduler has handed out that vendor's GPUs.
_check_gpus() {
    # WSL and Jetson have devices of their own.
    ! _any /dev/dxg /dev/nvgpu /dev/nvhost-gpu || return 0
    _vendor=$1
    [ -n "$_vendor" ] || [ ! -d /proc/driver/nvidia ] || _vendor=nvidia
    _amd=''
    if [ "$1" != nvidia ] && [ -e /dev/kfd ] && _any /dev/dri/renderD*; then _amd=yes; fi
    # On a machine with both vendors' GPUs, the scheduler's variables tell which are the job's.
    if [ -n "$_amd" ] && { [ "$_vendor" != nvidia ] || ! _any /dev/nvidia[0-9]* || [ -n "${ROCR_VISIBLE_DEVICES:-}" ]; }; then
        { [ -n "${CUDA_VISIBLE_DEVICES:-}" ] && _any /dev/nvidia[0-9]*; } || _must_open /dev/kfd
        return 0
    fi
    [ -n "$_vendor" ] || ! _any /dev/nvidia[0-9]* || return 0
    [ -n "$_vendor" ] || ! _on_bus 0x10de:0x03 || _vendor=nvidia
    [ -n "$_vendor" ] || ! { [ -d /sys/class/kfd ] || _on_bus 0x1002:0x038 || _on_bus 0x1002:0x12; } || _vendor=amd
    [ -n "$_vendor" ] || return 0
    if [ "$_vendor" = nvidia ]; then
        # After a boot, the first program that uses the driver makes its device files.
        _any /dev/nvidia[0-9]* || nvidia-smi -L > /dev/null 2>&1 || nvidia-modprobe -c 0 > /dev/null 2>&1
        if _any /dev/nvidia[0-9]*; then
            _must_open /dev/nvidiactl
            if [ -z "$_amd" ] || [ -n "${CUDA_VISIBLE_DEVICES:-}" ]; then _need_libcuda; fi
            return 0
        fi
    fi
    # The job's GPUs may be Intel's or other accelerators, or be meant for a virtual machine.
    [ -n "$1" ] || ! { [ -n "${ZE_AFFINITY_MASK:-}" ] || _any /dev/accel* /dev/davinci* /dev/vfio/[0-9]*; } || return 0
    [ "$_vendor" = nvidia ] || _no_gpus "has no /dev/kfd with a /dev/dri/renderD* for the job, so it has no GPU. \
AMD's driver is not loaded, or the container was not given the devices."
    _no_gpus "has no /dev/nvidia0 or other GPU device for the job. NVIDIA's driver is not loaded, or the container was \
not given the devices: on Kubernetes, the pod may need a runtimeClassName (--pod-patch)."
}
