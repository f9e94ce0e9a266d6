# shellcheck shell=bash
# As in a pod, the job has a /tmp of its own, where no other job's file can pass for its output. Each of Apptainer's
# tasks has such a folder too, for what is written to the root.
_make_scratch() {
    local _old _start=${GPUYARD_STAGE:-/var/tmp}/gpuyard-job-$HOSTNAME
    # Those of jobs that were killed.
    for _old in "$_start"-[0-9]*.??????; do
        [[ -O $_old && ! -L $_old && ${_old#"$_start"} =~ ^-([0-9]+)[.]......$ ]] || continue
        _scratch=$_old
        if [[ -n $(find "$_old" -maxdepth 0 -mmin +10) ]] && _is_over "${BASH_REMATCH[1]}"; then _remove_scratch; fi
    done
    if ! _scratch=$(mktemp -d "$_start-$GPUYARD_JOB_ID.XXXXXX"); then
        echo "gpuyard: $HOSTNAME cannot make a folder in ${_start%/*}. GPUYARD_STAGE names another place." >&2
        return 1
    fi
    trap _remove_scratch EXIT
    mkdir -m 1777 "$_scratch/tmp"
}
_remove_scratch() { rm -rf "$_scratch" 2> /dev/null || { chmod -R u+rwX "$_scratch" && rm -rf "$_scratch"; }; }
