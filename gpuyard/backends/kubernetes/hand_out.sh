# shellcheck shell=sh disable=SC2154,SC2317
# Looks after a job's output. A container's log is the only way out that needs no right to exec, so files go as base64.
export LC_ALL=C
_state=/.gpuyard-state

_print() {
    _sum=$(sha256sum < "$1" 2> /dev/null) || _sum=-
    echo "@begin $(($(wc -c < "$1"))) ${_sum%% *}"
    # The kubelet's limit counts what it adds to each line.
    if base64 -w 4096 < /dev/null > /dev/null 2>&1; then base64 -w 4096 < "$1"; else base64 < "$1"; fi
    printf '\n@end\n'
}

# Packs $2 bytes from byte $1 on, of the files that the other arguments name.
_pack() {
    _from=$1 _count=$2
    shift 2
    { tar -cf - "$@" 2> "$_state/said"; echo "$?" > "$_state/status"; } |
        tail -c "+$((_from + 1))" | head -c "$_count" > "$_state/packed"
}
_fits() { [ "$(($(wc -c < "$_state/packed")))" -le "$_most" ]; }
_complain() {
    [ "$(cat "$_state/status")" = 0 ] || echo "@problem tar failed: $(head -n 1 "$_state/said")"
}

# Packs the files that pass these tests of `find`, if they fit. Not every tar reads names from a file.
_pack_some() {
    _names=$(find . -type f "$@" ! -path "*$_newline*")
    [ -n "$_names" ] || return
    # shellcheck disable=SC2086
    (set -f && IFS=$_newline && _pack 0 "$((_most + 1))" $_names)
    _fits && [ -s "$_state/packed" ]
}

_hand_out() {
    cd /.gpuyard-output || return
    _pack 0 "$((_most + 1))" .
    if _fits; then
        _complain
    else
        _newline='
'
        # Sizes are in blocks of 512 bytes. Results are tables, so those are in every choice.
        for _blocks in 8192 2048 512 128 32 8 0; do
            if _pack_some '(' -size "-$_blocks" -o -name '*.csv' -size -2048 ')'; then
                _complain
                break
            fi
            : > "$_state/packed"
        done
        echo "@large $(find . -type f -size "+$_blocks" | head -n 5 | tr '\n' ' ')"
    fi
    _print "$_state/packed"
}

case $1 in
    beside)
        # The kubelet sends this once the job's container has ended, however it did.
        _told=''
        for _signal in $_stop_signals; do trap '_told=1' "$_signal"; done
        # A new disk lets only root write.
        [ -z "$_opens" ] || chmod 777 /.gpuyard-output "$_opens"
        : > "$_state/listening"
        _shown=''
        while [ -z "$_told" ]; do
            if [ -z "$_shown" ] && [ -s "$_endpoint" ]; then
                echo "@endpoint $(head -n 1 "$_endpoint")"
                _shown=1
            fi
            sleep 1 &
            wait "$!"
        done
        # For a job's container that was killed.
        _save_writes /.gpuyard-code
        if [ -n "$_on_claim" ]; then
            _names=$(ls -A /.gpuyard-output) && _size=$(du -sk /.gpuyard-output) || exit 0
            if [ -n "$_names" ]; then echo "@size $((${_size%%[!0-9]*} + 1))"; else echo "@size 0"; fi
            exit 0
        fi
        _hand_out
        # A pod that is stopped because another has failed is deleted with its log. One who watches gets time to read.
        [ ! -e "$_state/stopped" ] || [ -z "$_has_peers" ] || [ -z "$(ls -A)" ] || sleep 12
        ;;
    wait)
        # For a client's tar. It ends by itself, since a client that is killed cannot delete it.
        for _signal in $_stop_signals; do trap exit "$_signal"; done
        _idle=0
        while [ "$((_idle += 1))" -le 120 ]; do
            ! { read -r _pid < "$_state/sender" && kill -0 "$_pid"; } 2> /dev/null || _idle=0
            sleep 1 &
            wait "$!"
        done
        ;;
    pack)
        cd /.gpuyard-output || exit
        _pack "$2" "$3" .
        ;;
    part)
        tail -c "+$(($2 * _most + 1))" "$_state/packed" | head -c "$_most" > "$_state/part-$2"
        # Before the last part, tar is cut off on purpose.
        [ "$(($(wc -c < "$_state/part-$2")))" = "$_most" ] || _complain
        _print "$_state/part-$2"
        ;;
esac
exit 0
