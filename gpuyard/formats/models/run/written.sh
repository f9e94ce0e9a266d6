# shellcheck shell=sh disable=SC2154
# What the model and its post scripts write in the copy of the project joins the output.
# Data that was there before does not.
_most_files=1000

# Without the run directories of other nodes, and without mounts, where files last anyway.
_files() {
    _base=./${_directory%"$_suffix"}
    set -- ')' -prune -o -type f "$@" -print
    for _other in "$_base" "$_base".[0-9]*; do
        [ "$_other" = "./$_directory" ] || [ ! -e "$_other" ] || set -- -o -path "$_other" "$@"
    done
    while read -r _ _point _; do
        case $_point in "$_project"/*) set -- -o -path "$(printf %b ".${_point#"$_project"}")" "$@" ;; esac
    done < /proc/self/mounts
    find . '(' -name .git -o -name __pycache__ -o -name .cache -o -name .venv -o -name site-packages "$@"
} 2> /dev/null

_note_given() { (cd "$_project" && _files) > "$_GPUYARD_SCRATCH/given"; }

# A file's time alone would miss one that was made in the same tick of the clock.
_written() {
    {
        _files | LC_ALL=C sort - "$_GPUYARD_SCRATCH/given" "$_GPUYARD_SCRATCH/given" | LC_ALL=C uniq -u
        _files -newer "$_GPUYARD_SCRATCH/given"
    } | LC_ALL=C sort -u
}

# Any node may say so, and the copy of the project then stays on the target.
_leave() { echo "$_left yes" >> "$GPUYARD_OUTPUT/$_facts"; }

_keep_written() (
    [ -e "$_GPUYARD_SCRATCH/given" ] && cd "$_project" || exit 0
    for _program in find sort uniq wc; do
        command -v "$_program" > /dev/null || { _leave; exit; }
    done
    _written | while IFS= read -r _file; do
        case $_file in
            "./$_directory"/*)
                _to=$GPUYARD_OUTPUT/$_directory _path=.${_file#"./$_directory"}
                case ${_scripts:-} in *"|$_path|"*) continue ;; esac ;;
            *) _to=$GPUYARD_OUTPUT/myworkspace$_suffix _path=$_file ;;
        esac
        # A tool, or multiple_results, has kept it already.
        for _kept in "$GPUYARD_OUTPUT/$_path" "$GPUYARD_OUTPUT/node-$_node/$_path"; do
            [ ! -f "$_kept" ] || ! cmp -s "$_file" "$_kept" || continue 2
        done
        [ -r "$_file" ] || { _leave; continue; }
        if [ -n "$_most_bytes" ]; then
            _size=$(wc -c < "$_file") _most_files=$((_most_files - 1))
            [ "$_most_files" -ge 0 ] || { _leave; break; }
            [ "$_size" -le "$_most_bytes" ] || { _leave; continue; }
            _most_bytes=$((_most_bytes - _size))
        fi
        mkdir -p "$_to/${_path%/*}" && cp -f "$_file" "$_to/$_path" && continue
        _say "$_path could not be kept in $_to."
        exit 1
    done
)
