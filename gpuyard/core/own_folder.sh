# shellcheck shell=sh disable=SC2154,SC2015
# A task works in a copy of the shared code, and what it writes there is moved into the results when it ends. Files are
# copied with their times, so another time marks one as written. $_most_kib is the most that a task copies.
_shared=$PWD _origin=$PWD _linked='' _watched='' _plan=$PWD/.gpuyard/plan-${GPUYARD_RUN_ID:-} _nl='
'

# Prints the paths in folder $1 that do not fit into $2 KiB, which the smallest fill. Code always fits.
_too_large() (
    _left=$2
    du -sk "$1"/* "$1"/.[!.]* "$1"/..?* 2> /dev/null | sort -n | while read -r _size _path; do
        case $_path in ./.gpuyard | *.py | *.sh) continue ;; esac
        if [ "$_size" -le "$_left" ]; then
            _left=$((_left - _size))
        elif [ -n "$(find "$_path" -maxdepth 2 \( -name '*.py' -o -name '*.sh' \) 2> /dev/null | sed 1q)" ]; then
            _too_large "$_path" "$_left"
        elif [ "$_size" -gt $((_most_kib / 100)) ]; then
            printf '%s\n' "$_path"
        fi
    done
)

# Lists what is too large to copy, once for the run. Tasks that do so at the same time find the same.
make_plan() {
    [ ! -e "$_plan" ] || return 0
    mkdir -p "$_shared/.gpuyard/tasks" && _draft=$(mktemp "$_plan.XXXXXX") &&
        (cd "$_shared" && _too_large . "$_most_kib") > "$_draft" && chmod a+r "$_draft" && mv -f "$_draft" "$_plan"
}

# Copies folder $1 to the same path below $2, with links for the paths that are listed in $_linked or $_large.
_copy() (
    _from=$1 _to=$2
    mkdir -p "$_to/$_from" || exit
    set --
    for _path in "$_from"/* "$_from"/.[!.]* "$_from"/..?*; do
        [ "$_path" != ./.gpuyard ] && { [ -e "$_path" ] || [ -L "$_path" ]; } || continue
        case $_nl$_linked$_nl$_large$_nl in
            *"$_nl$_path$_nl"*) ln -s "$_shared/${_path#./}" "$_to/$_path" || exit ;;
            *"$_nl$_path/"*) _copy "$_path" "$_to" || exit ;;
            *) set -- "$@" "$_path" ;;
        esac
        [ $# -lt 500 ] || { cp -RPp "$@" "$_to/$_from/" && set --; } || exit
    done
    [ $# -eq 0 ] || cp -RPp "$@" "$_to/$_from/"
)

# Whether file $1 has the time of $2. With $_killed an earlier time will do, since the code may have been renewed since.
# shellcheck disable=SC3013
_is_copy_of() { [ -f "$2" ] && [ ! "$1" -nt "$2" ] && { [ -n "$_killed" ] || [ ! "$1" -ot "$2" ]; }; }

# Moves the files below folder $1 to the same paths below $2. With $3, it leaves those that the task was given.
_move() (
    _from=$1 _to=$2 _only_written=$3
    set --
    _flush() {
        [ $# -eq 0 ] || { mkdir -p "$_to/$_from" && mv -f "$@" "$_to/$_from/"; }
    }
    [ -d "$_to/$_from" ] && [ ! -L "$_to/$_from" ] || [ "$_from" = . ] || rm -f "$_to/$_from" || exit
    for _path in "$_from"/* "$_from"/.[!.]* "$_from"/..?*; do
        if [ -L "$_path" ]; then
            [ -z "$_only_written" ] || { [ ! -e "$_shared/$_path" ] && [ ! -e "$_origin/$_path" ]; } || continue
            # shellcheck disable=SC3013
            [ ! -L "$_shared/$_path" ] && [ ! "$_path" -ef "$GPUYARD_OUTPUT" ] || continue
        elif [ -d "$_path" ]; then
            case ${_path##*/} in __pycache__ | .*_cache | .cache | .venv | site-packages) continue ;; esac
            _move "$_path" "$_to" "$_only_written" || exit
            continue
        elif [ ! -f "$_path" ]; then
            continue
        elif [ -n "$_only_written" ]; then
            ! _is_copy_of "$_path" "$_shared/$_path" && ! _is_copy_of "$_path" "$_origin/$_path" || continue
        fi
        [ ! -d "$_to/$_path" ] || rm -r "${_to:?}/$_path" || exit
        set -- "$@" "$_path"
        [ $# -lt 500 ] || { _flush "$@" && set --; } || exit
    done
    _flush "$@"
)

_empty_own_folder() {
    # A folder without the right to write gives up none of its files.
    find "$_own" -type d ! -perm -700 -exec chmod u+rwx {} \; && (cd "$_own" && _move . "$_kept" yes) &&
        cd "$_shared" && rm -rf "$_own" "$_stamp"
}

# Makes folder $1 whole or not at all. Of a task's ranks, which all come here, the first to finish has made it.
make_own_folder() {
    make_plan && _large=$(cat "$_plan") && _draft=$(mktemp -d "$_plan.XXXXXX") || return
    [ -d "$1" ] || { _copy . "$_draft/${1##*/}" && { mv "$_draft/${1##*/}" "${1%/*}/" 2> /dev/null || [ -d "$1" ]; }; } &&
        rm -rf "$_draft"
}

# enter_own_folder NAME KEPT. What the task writes will go to the folder KEPT.
enter_own_folder() {
    _own=$_shared/.gpuyard/tasks/$1 _kept=$2 _stamp=$_plan.$1 _killed=yes
    [ ! -d "$_own" ] || _empty_own_folder || return
    _killed=''
    make_own_folder "$_own" && : > "$_stamp" && cd "$_own" || return
    while IFS= read -r _path; do
        case $_nl$_linked$_nl in *"$_nl$_path$_nl"*) ;; *) _watched=$_watched$_path$_nl ;; esac
    done < "$_plan"
}

# Gives the task what its earlier attempts wrote, such as checkpoints. The results keep theirs meanwhile.
restore_written() {
    [ -d "$_kept" ] || return 0
    _draft=$(mktemp -d "$_plan.XXXXXX") && cp -RPp "$_kept/." "$_draft" && (cd "$_draft" && _move . "$_own" '') &&
        rm -rf "$_draft"
}

# Fails if what the task wrote cannot be kept, or if what it shares with others has been written to.
leave_own_folder() {
    _changed=$(cd "$_own" && printf %s "$_watched" | while IFS= read -r _path; do
        [ ! -L "$_path" ] || find -H "$_path" -maxdepth 2 -name __pycache__ -prune -o -newer "$_stamp" -print 2> /dev/null
    done | sed 1q)
    _empty_own_folder || { echo "gpuyard: what this task wrote could not be moved from $_own to $_kept." >&2; return 1; }
    [ -z "$_changed" ] || {
        printf 'gpuyard: %s changed while this task ran. It is too large to copy, so all tasks share it, and may have %s\n' \
            "${_changed#./}" "overwritten each other's files. Write to another folder." >&2
        return 1
    }
}
