# shellcheck shell=bash
# Points $_image at a copy on each node's own disk, which later jobs reuse. sbcast reads the original only once.
_stage() {
    local _size _copy _part _answers
    _size=$(stat -Lc %s "$_image") || return 0
    _copy=${GPUYARD_STAGE:-/var/tmp}/gpuyard-$UID/$(stat -Lc %i-%s-%Y "$_image").${_image##*.}
    _part=$_copy.$SLURM_JOB_ID
    _answers=$(_each_node bash -c "$(_as_script _look)" - "$_copy" "$_size" | sort -u)
    if [[ $_answers =~ ^(has.)?lacks$ ]] && sbcast --force "$_image" "$_part" && _each_node mv -f "$_part" "$_copy"; then
        _answers=has
    fi
    if [[ $_answers == has ]]; then
        _image=$_copy
    else
        _each_node rm -f "$_part"
        echo "gpuyard: the image could not be staged in ${_copy%/*} on every node, so the original is used." >&2
    fi
}
_look() {
    local _folder=${1%/*}
    if ! { (umask 077; mkdir -p "$_folder") && [[ -O $_folder && ! -L $_folder ]]; }; then echo cannot; return; fi
    touch -c "$1"
    find "$_folder" -maxdepth 1 -type f -mtime +7 -delete
    # A full disk would take the node out of service, so a gibibyte stays free.
    if [[ $(stat -c %s "$1" 2> /dev/null) == "$2" ]]; then echo has
    elif (($(stat -fc '%a * %S' "$_folder") > $2 + 2 ** 30)); then echo lacks
    else echo cannot; fi
}
