#!/bin/sh
# Usage: tools.sh find PROFILER | run PROFILER OPTIONS COUNTERS COMMAND... | need TOOL PROGRAM | therock TOOL
#                 | script TOOL FILE ARGUMENT... | collect TOOL PROJECT
# Runs in the model's run directory.

action=$1 tool=$2
shift 2
output=$GPUYARD_OUTPUT
[ "${GPUYARD_NODE_RANK:-0}" = 0 ] || output=$output/node-$GPUYARD_NODE_RANK

say() { printf 'gpuyard: %s: %s\n' "$tool" "$*" >&2; }
fail() {
    say "$*"
    exit 1
}

# ROCm's images do not all have its programs on PATH.
locate() {
    for name; do
        command -v "$name" || command -v "${ROCM_PATH:-/opt/rocm}/bin/$name" || continue
        return 0
    done
    return 1
}

profiler() {
    case $tool in
    rocprof)
        locate rocprofv3 rocprof ||
            fail "the image has neither rocprofv3 nor rocprof. Install rocprofiler-sdk in it, or remove the tool."
        ;;
    rocprofv3) locate rocprofv3 || fail "the image has no rocprofv3. Install rocprofiler-sdk in it, or remove the tool." ;;
    rocm_trace_lite) locate rtl || fail "the image has no rtl. Install rocm-trace-lite in it, or remove the tool." ;;
    rpd)
        locate runTracer.sh ||
            fail "the image has no runTracer.sh. Install rocmProfileData in it (make && make install), or remove the tool."
        ;;
    esac
}

# ROCm that was built with TheRock has a manifest, whether it came as a Python package or as an archive.
find_therock() {
    package=$(python3 -c 'import _rocm_sdk_core as core; print(*core.__path__)' 2>/dev/null)
    for root in "${ROCM_PATH:-}" "${ROCM_HOME:-}" "${HIP_PATH:-}" "$package" /opt/rocm /usr/local/rocm \
        "${HOME:-}/rocm" "${HOME:-}/therock" "${HOME:-}/.local/rocm"; do
        if [ -n "$root" ] && [ -f "$root/share/therock/therock_manifest.json" ]; then
            say "found TheRock in $root."
            return
        fi
    done
    fail "the image has no ROCm that was built with TheRock. Name its folder in ROCM_PATH, or remove the tool."
}

keep() {
    folder=$1
    shift
    for path; do
        [ -e "$path" ] || continue
        { mkdir -p "$folder" && cp -RL "$path" "$folder/"; } || say "could not keep $path."
    done
}

convert_trace() {
    converter=$(locate rpd2tracing.py)
    for source in ./rocmProfileData /rocmProfileData /opt/rocmProfileData /app/rocmProfileData; do
        if [ -z "$converter" ] && [ -f "$source/tools/rpd2tracing.py" ]; then converter=$source/tools/rpd2tracing.py; fi
    done
    if [ -z "$converter" ]; then
        say "kept trace.rpd. For trace.json too, put rocmProfileData's rpd2tracing.py on PATH."
    elif ! python3 "$converter" "$1/trace.rpd" "$1/trace.json"; then
        say "kept trace.rpd, but could not convert it to trace.json."
    fi
}

# The profilers write where they are told to when we start them, and where they like under a user's "cmd".
collect() {
    kept=$output/${tool}_output
    keep "$output" "$1/${tool}_output" "$1/${tool}_output".* "./${tool}_output" "./${tool}_output".*
    case $tool in
    rocprof*)
        kept=$output/rocprof_output
        [ "$tool" = rocprof ] || keep "$output" ./rocprof_output
        keep "$kept" ./results.csv ./results.json ./results.db ./results.*.csv ./results.*.txt ./rocprofv3-*
        for path in ./*/*_results.db ./*/*_agent_info.csv ./*/*_results.pftrace ./*/*_results.json; do
            case ${path##*/} in [0-9]*) [ "${path%/*}" = ./rocprof_output ] || keep "$kept" "${path%/*}" ;; esac
        done
        ;;
    rpd)
        keep "$kept" ./trace.rpd
        if [ -s "$kept/trace.rpd" ]; then convert_trace "$kept"; fi
        ;;
    rocm_trace_lite) keep "$kept" ./trace.db ./trace.json ./trace.json.gz ;;
    *) return 0 ;;
    esac
    [ -n "$(ls -A "$kept" 2>/dev/null)" ] || say "the profiler wrote nothing. Did the model get as far as using a GPU?"
}

case $action in
find) profiler >/dev/null ;;
need) command -v "$1" >/dev/null || fail "its \"cmd\" starts $1, which the image lacks. Install it, or remove the tool." ;;
therock) find_therock ;;
script)
    [ -f "$1" ] || fail "found no script $1. Its path in --tools-config starts at the project's root."
    "$(command -v bash || echo sh)" "$@" || fail "$1 failed with exit code $?."
    ;;
run)
    options=$1 counters=$2 kept=$output/${tool%v3}_output
    shift 2
    program=$(profiler) || exit
    mkdir -p "$kept" || exit
    # shellcheck disable=SC2086 # The options and the counters are lists of plain words.
    case ${program##*/} in
    # Straight into the output folder, where even a job that is killed leaves what was written.
    rocprofv3)
        [ -n "$counters" ] || exec "$program" ${options:---runtime-trace} -d "$kept" -- "$@"
        # Each line is a run of the model. Which counters could share one depends on the GPU.
        printf 'pmc: %s\n' $counters > "$kept/counters.txt" || exit
        exec "$program" $options -i "$kept/counters.txt" -d "$kept" -- "$@"
        ;;
    rtl) exec "$program" trace --mode "$RTL_MODE" -o "$kept/trace.db" "$@" ;;
    rocprof)
        # It passes its arguments through eval, so the model's go round it, in the environment.
        count=0
        for word; do export "_GPUYARD_WORD_$((count += 1))=$word"; done
        exec "$program" $options -o "$kept/results.csv" sh "$0" resume rocprof "$count"
        ;;
    # By its full path, so that a model that changes folder still finds the file. runTracer.sh splits it at spaces.
    *) case $PWD in *[!A-Za-z0-9_./-]*) exec "$program" "$@" ;; *) exec "$program" -o "$PWD/trace.rpd" "$@" ;; esac ;;
    esac
    ;;
resume)
    count=$1
    set --
    while [ $# -lt "$count" ]; do eval "set -- \"\$@\" \"\$_GPUYARD_WORD_$(($# + 1))\""; done
    exec "$@"
    ;;
collect) collect "$1" ;;
esac
