# shellcheck shell=sh
# Each site has its own names for cores, memory and GPUs. These functions add the options for them to $_site.
_refuse() { echo "$*" >&2; exit 1; }
if ! _complexes=$(qconf -sc); then
    # An earlier try may have queued something.
    ! ls -d jobs/*/tried > /dev/null 2>&1 || exit 75
    exit 1
fi
# _about COMPLEX COLUMN: 3 is its type, and 6 how it is consumed.
_about() { printf '%s\n' "$_complexes" | awk -v name="$1" -v n="$2" '$1 == name || $2 == name { print $n; exit }'; }

# _cores NUMBER QUEUES
_cores() {
    _all=$(qconf -spl 2> /dev/null)
    for _pe in $(echo "$_all" | grep -Eix 'smp|shm|sharedmem|threads?|threaded|openmp|omp') $_all; do
        # shellcheck disable=SC2016
        qconf -sp "$_pe" | grep -q '^allocation_rule *[$]pe_slots' || continue
        [ -n "$(qselect -pe "$_pe" -U "$(id -un)" ${2:+-q "$2"} 2> /dev/null)" ] || continue
        _site="$_site -pe $_pe $1" _slots=$1
        return
    done
    _site="$_site -binding linear:$1"
}

# _memory MIB: only consumables. Otherwise h_vmem would be a mere limit on the address space, which breaks CUDA.
_memory() {
    _each=$((($1 + _slots - 1) / _slots))
    for _name in m_mem_free mem_free virtual_free h_rss h_vmem; do
        case $(_about $_name 6) in YES) _amount=$_each ;; JOB | HOST) _amount=$1 ;; *) continue ;; esac
        _site="$_site -l $_name=${_amount}M"
    done
    # What a host merely measures is unknown to qsub's check.
    [ "$(_about mem_free 6)" != NO ] || _measured="-l mem_free=${1}M"
}

# _gpus NUMBER COMPLEX TYPE
_gpus() {
    _name=${2:-$(printf '%s\n' "$_complexes" | _gpu_complex)} _amount=$1
    [ -n "$(_about "$_name" 3)" ] && [ -n "$_name" ] || _refuse "This Grid Engine has no complex ${2:-that plainly counts GPUs}." \
        "\`qconf -sc\` lists its complexes. Ask for no GPUs, and name the right one: --qsub='-l NAME=$1'."
    case $(_about "$_name" 3)/$(_about "$_name" 6) in
        BOOL/*) _amount=true ;;
        RSMAP/YES) [ $(($1 % _slots)) = 0 ] || _refuse "This Grid Engine hands out whole GPUs for each slot." \
            "Ask for a number of CPUs that divides $1."
            _amount=$(($1 / _slots)) ;;
        # Rounded down, or the slots together would need more than was asked for.
        */YES) _amount=$(($1 / _slots))
            [ $(($1 % _slots)) = 0 ] || _amount=$_amount.$(printf %06d $(($1 % _slots * 1000000 / _slots))) ;;
    esac
    _site="$_site -l $_name=$_amount -v GPUYARD_GPU_COMPLEX=$_name"
    [ -n "$3" ] || return 0
    _name=$(printf '%s\n' "$_complexes" | _gpu_type_complex)
    [ -n "$_name" ] || _refuse "This Grid Engine has no complex for the type of a GPU." \
        "Leave the type out, and choose a queue, or a complex of \`qconf -sc\` with --qsub='-l NAME=$3'."
    _site="$_site -l $_name=$3"
}

_exclusive() {
    _name=$(printf '%s\n' "$_complexes" | awk '$4 == "EXCL" { print $1; exit }')
    [ -n "$_name" ] || _refuse "This Grid Engine has no complex that gives a job a whole host." \
        "Share one: leave --exclusive out, give nccl run --no-exclusive, or put \"exclusive\": false in a model's slurm block."
    _site="$_site -l $_name=true"
}

# A project decides about shares and access, as an account does in Slurm. Any other name is only for the books.
_account() {
    if qconf -sprj "$1" > /dev/null 2>&1; then _site="$_site -P $1"; else _site="$_site -A $1"; fi
}
