#!/bin/sh
# Usage: samplers.sh start power|vram AMD|NVIDIA|any all|"0 2" MILLISECONDS FILE OWNER_PID
#        samplers.sh stop power|vram
# Runs in the model's run directory. Needs neither Python nor awk.

action=$1 kind=$2
root=${GPUYARD_SIMULATED_ROOT:-}
state=$PWD/.gpuyard-sampler-$kind-${GPUYARD_NODE_RANK:-0}
output=$GPUYARD_OUTPUT
[ "${GPUYARD_NODE_RANK:-0}" = 0 ] || output=$output/node-$GPUYARD_NODE_RANK

fail() {
    printf 'gpuyard: gpu_info_%s_profiler: %s\n' "$kind" "$*" >&2
    exit 1
}

# KILL, because the sampler ignores whatever could be the job's checkpoint signal.
stop() {
    for process; do
        pid=
        read -r pid 2>/dev/null <"$state/$process"
        [ -z "$pid" ] || kill -s KILL "$pid" 2>/dev/null
    done
    # Opening the pipe frees an nvidia-smi that was started a moment ago, and is waiting for a reader.
    [ ! -p "$state/pipe" ] || rm -rf "$state" 3<>"$state/pipe"
}

# Sets `cell` to a share in percent, or leaves it empty: what was not measured is not 0.
percent() {
    cell=
    case $1:$2 in :* | *: | *:0 | *[!0-9:]*) return ;; esac
    hundredths=$((($1 * 10000 + $2 / 2) / $2))
    cell=$((hundredths / 100)).$((hundredths / 10 % 10))$((hundredths % 10))
}

nvidia_query() {
    fields=memory.used,memory.total
    [ "$kind" = vram ] || fields=power.draw
    exec "$@" "--query-gpu=timestamp,index,$fields" --format=csv,noheader,nounits
}

nvidia_gpus() {
    command -v nvidia-smi >/dev/null || fail "the job has no nvidia-smi. Give it a GPU, or remove the tool."
    set -- nvidia-smi
    # A wedged driver makes nvidia-smi hang.
    if command -v timeout >/dev/null; then set -- timeout -s KILL 60 nvidia-smi; fi
    first=$(nvidia_query "$@" 2>&1 </dev/null)
    while IFS=', ' read -r _ _ index _; do
        case $index in '' | *[!0-9]*) ;; *) found="$found $index" ;; esac
    done <<END
$first
END
    [ -n "$found" ] || fail "nvidia-smi shows no GPU (${first:-no answer}). Give the job one, or remove the tool."
}

end_row() {
    for _ in $awaited; do row=$row,; done
    [ -z "$row" ] || printf '%s\n' "$row"
    row='' awaited=''
}

# nvidia-smi prints a line for each GPU, and prose for one that is lost.
nvidia_rows() {
    row='' awaited=''
    while IFS=, read -r stamp index value total; do
        index=${index# } value=${value# } total=${total# }
        case $index in '' | *[!0-9]*) continue ;; esac
        case " $gpus " in *" $index "*) ;; *) continue ;; esac
        case " $awaited" in *" $index "*) ;; *) end_row ;; esac
        if [ -z "$row" ]; then
            rest=${stamp#*/}
            row=${stamp%%/*}-${rest%%/*}-${rest#*/}000 awaited="$gpus "
        fi
        while [ "${awaited%% *}" != "$index" ]; do row=$row, awaited=${awaited#* }; done
        if [ "$kind" = vram ]; then
            percent "$value" "$total"
        else
            case $value in *[!0-9.]*) cell= ;; *) cell=$value ;; esac
        fi
        row=$row,$cell awaited=${awaited#* }
        [ -n "$awaited" ] || end_row
    done
    end_row
}

nvidia_loop() {
    # nvidia-smi handles some signals itself and ends on them, so it may have to be started again.
    while [ -d "$state" ]; do
        nvidia_query nvidia-smi -lms "$milliseconds" >"$state/pipe" &
        echo $! >"$state/child"
        nvidia_rows <"$state/pipe"
        wait
        : >"$state/child"
        sleep 1
    done
}

# In the order of the compute driver's nodes, which is how HIP numbers the GPUs that it can open.
amd_gpus() {
    nodes=$root/sys/class/kfd/kfd/topology/nodes
    node=0 count=0 addresses=
    while [ -d "$nodes/$node" ]; do
        minor=0 location=0 domain=0
        while read -r key value; do
            case $key in drm_render_minor) minor=$value ;; location_id) location=$value ;; domain) domain=$value ;; esac
        done 2>/dev/null <"$nodes/$node/properties"
        node=$((node + 1))
        # Only opening it tells: a cgroup's refusal does not show in the file's mode.
        (: <"$root/dev/dri/renderD$minor") 2>/dev/null || continue
        slot=$(printf '%04x:%02x:%02x' "$domain" $((location >> 8)) $((location >> 3 & 31)))
        address=$slot.$((location & 7))
        # A partition puts its own number where the PCI function would be.
        [ -e "$root/sys/bus/pci/devices/$address/mem_info_vram_total" ] || address=$slot.0
        found="$found $count" addresses="$addresses $count=$address" count=$((count + 1))
    done
    [ -n "$found" ] || fail "the job can open no AMD GPU. Give it one, or remove the tool."
}

amd_cell() {
    cell='' value='' total=''
    if [ "$kind" = vram ]; then
        read -r value <"$1/mem_info_vram_used"
        read -r total <"$1/mem_info_vram_total"
        percent "$value" "$total"
        return
    fi
    for sensor in "$1"/hwmon/hwmon*/power1_average "$1"/hwmon/hwmon*/power1_input; do
        value=
        read -r value <"$sensor"
        # In microwatts. A die without a sensor of its own reads 0.
        case $value in '' | 0 | *[!0-9]*) continue ;; esac
        percent "$value" 100000000
        return
    done
} 2>/dev/null

amd_row() {
    row=$(date '+%Y-%m-%d %H:%M:%S.%N')
    # Not every date knows %N.
    case $row in *.?????????) row=${row%???} ;; *) row=${row%.*}.000000 ;; esac
    for pair in $addresses; do
        case " $gpus " in *" ${pair%=*} "*) ;; *) continue ;; esac
        amd_cell "$root/sys/bus/pci/devices/${pair#*=}"
        row=$row,$cell
    done
    printf '%s\n' "$row"
}

amd_loop() {
    seconds=$(printf '%d.%03d' $((milliseconds / 1000)) $((milliseconds % 1000)))
    # Not every sleep knows fractions.
    sleep 0.001 || seconds=$(((milliseconds + 999) / 1000))
    while [ -d "$state" ]; do
        sleep "$seconds" &
        echo $! >"$state/child"
        wait
        amd_row
    done
}

start() {
    vendor=$1 gpus=$2 milliseconds=$3 file=$output/$4 owner=$5 found=
    if [ "$vendor" = any ]; then
        if command -v nvidia-smi >/dev/null; then vendor=NVIDIA; else vendor=AMD; fi
    fi
    if [ "$vendor" = NVIDIA ]; then nvidia_gpus; else amd_gpus; fi
    [ "$gpus" != all ] || gpus=${found# }
    header='time' title='vram(%)'
    [ "$kind" = vram ] || title='Power(Watt)'
    for gpu in $gpus; do
        case "$found " in *" $gpu "*) ;; *) fail "the job has no GPU $gpu. Its GPUs are numbered$found." ;; esac
        header="$header,$title GPU$gpu"
    done
    # What an earlier attempt left here names processes that are long gone.
    rm -rf "$state"
    { mkdir -p "$output" "$state" && mkfifo "$state/pipe"; } || fail "cannot write in $output and $PWD."
    # A requeued job goes on in the same file.
    [ -s "$file" ] || printf '%s\n' "$header" >"$file" || fail "cannot write $file."
    # One sample is taken now, so that even the shortest run has one.
    if [ "$vendor" = NVIDIA ]; then printf '%s\n' "$first" | nvidia_rows; else amd_row; fi >>"$file"

    trap '' HUP INT QUIT TERM USR1 USR2 ALRM XCPU
    # Whoever reads the job's output waits until every copy of it is closed.
    exec </dev/null >/dev/null 2>&1 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-
    if [ "$vendor" = NVIDIA ]; then nvidia_loop; else amd_loop; fi >>"$file" &
    echo $! >"$state/loop"
    {
        while kill -0 "$owner"; do sleep 1; done
        stop loop child
    } &
    echo $! >"$state/watch"
}

shift 2
if [ "$action" = start ]; then start "$@"; else stop watch loop child; fi
