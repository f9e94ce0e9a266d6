# shellcheck shell=sh disable=SC2317
# What a job writes in its copy of the code goes to its output, since the copy ends with the pod.
# _watch_writes CODE DESTINATION
_watch_writes() {
    if command -v find && command -v xargs && command -v awk; then
        /bin/sh /.gpuyard/snapshot.sh list "$1" > /.gpuyard-state/sums
    fi > /dev/null
    echo "$2" > /.gpuyard-state/unsaved
}
# _save_writes CODE. An image that cannot tell which files were written gives all of them.
_save_writes() {
    [ -e /.gpuyard-state/unsaved ] && read -r _to < /.gpuyard-state/unsaved || return 0
    if [ -e /.gpuyard-state/sums ]; then
        /bin/sh /.gpuyard/snapshot.sh save "$1" /.gpuyard-state/sums "$_to"
    else
        mkdir -p "$_to" && cp -RPf "$1/." "$_to"
    fi && rm -f /.gpuyard-state/unsaved
}
