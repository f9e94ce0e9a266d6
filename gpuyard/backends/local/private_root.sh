# shellcheck shell=sh disable=SC2154,SC2317,SC2015
# The lines above set the variables, and define _lay_out. Without an argument, this is a task's first process. It runs
# itself again in new user and mount namespaces, with the folder that becomes the task's root as its argument.
_fail() { echo "gpuyard: it cannot $1" >&2; exit 1; }

# _open FOLDER: a private folder takes its place, with a link to each entry that the host has there.
_open() {
    _folder=$1
    # A job without artifacts has not said what its results are, so it has to be able to leave them anywhere.
    [ -n "$_storage" ] || [ -z "$_folder" ] || [ ! -w "$_folder" ] ||
        _fail "mount anything below $_folder, since what it wrote there would be hidden. Choose a path such as /data."
    [ -z "$_folder" ] || { _hide "$_folder" && mkdir "$_root$_folder"; } || exit
    set --
    for _entry in "$_folder"/* "$_folder"/.[!.]* "$_folder"/..?*; do
        case $_entry in /.gpuyard*) continue ;; esac
        [ ! -e "$_entry" ] || set -- "$@" "/.gpuyard-host$_entry"
    done
    [ $# = 0 ] || printf '%s\0' "$@" | xargs -0 ln -s -t "$_root$_folder/" || exit
}
# _hide PATH: so that a file of the host cannot pass for an input or an output.
_hide() { [ ! -L "$_root$1" ] || rm "$_root$1" || exit; }
# _bind SOURCE TARGET [ro]
_bind() {
    [ -e "$1" ] || _fail "mount $1, which does not exist."
    if [ -d "$1" ]; then
        mkdir -p "$_root$2"
    else
        mkdir -p "$_root${2%/*}" && { [ -e "$_root$2" ] || : > "$_root$2"; }
    fi && mount --rbind "$1" "$_root$2" && { [ -z "${3:-}" ] || mount -o remount,bind,ro "$_root$2"; } ||
        _fail "mount $1 at $2."
}
# Mounts in place of the links at the top, so that programs see their usual real paths.
_bind_the_rest() {
    for _entry in /*; do
        [ -L "$_root$_entry" ] && [ -d "$_entry" ] && [ ! -L "$_entry" ] || continue
        _hide "$_entry"
        _bind "$_root/.gpuyard-host$_entry" "$_entry"
    done
}
_remove_root() { rm -rf "$_root" 2> /dev/null || { chmod -R u+rwX "$_root" && rm -rf "$_root"; }; }
# Files in the private root itself, or in a folder that the host lacks or protects.
_keep_what_was_written() {
    rm -rf "$_root/.gpuyard"
    _file=$(find "$_root" -type f -size +0 | head -n 1)
    [ -n "$_file" ] || { _remove_root; return; }
    find "$_root" \( -lname '/.gpuyard-host/*' -o -type d -empty \) -delete
    echo "Warning: files written in a folder above a mount point are kept in the work folder instead, as $_file is." >&2
}

if [ $# = 1 ]; then
    _root=$1 _chroot=$(PATH=$PATH:/usr/sbin:/sbin command -v chroot) || _fail 'find the program chroot.'
    _bind / /.gpuyard-host
    _lay_out
    _bind_the_rest
    # For capture.sh, which starts the task by this name.
    # shellcheck disable=SC2016
    mkdir "$_root/.gpuyard" && echo 'exec /bin/sh "$GPUYARD_PRIVATE_ROOT"' > "$_root/.gpuyard/task.sh" || exit
    export GPUYARD_PRIVATE_ROOT="$_work/jobs/$_job/task.sh"
    exec "$_chroot" "$_root" /bin/sh "$_start"
fi

# Every process of the task gets a signal. This one stays, to keep what the others leave.
_stopped=''
trap '_stopped=1' HUP INT QUIT TERM USR1 USR2 URG
_refusal=$(unshare --user --map-root-user --mount true 2>&1) ||
    _fail "get paths of its own for mounts and artifacts ($_refusal). Allow user namespaces, or run it in a container."
[ -z "$_storage" ] || sh "$_storage" before || exit
_root=$(mktemp -d "$_work/jobs/$_job/root-XXXXXX") || exit
if [ -z "$_stopped" ]; then unshare --user --map-root-user --mount /bin/sh "$0" "$_root"; else (exit 143); fi
_code=$?
# Out here nothing is mounted in it, so this cannot reach the host's files.
if [ -n "$_storage" ]; then _remove_root; else _keep_what_was_written; fi
[ -z "$_storage" ] || sh "$_storage" after "$_code" || [ "$_code" != 0 ] || _code=1
exit "$_code"
