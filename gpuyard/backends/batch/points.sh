# shellcheck shell=bash
# _make_point SOURCE PATH: Apptainer makes no mount point inside another mount.
_make_point() {
    [[ ! -e $2 && ! -L $2 ]] || return 0
    if [[ -d $1 ]]; then mkdir -p "$2"; else mkdir -p "${2%/*}" && : > "$2"; fi
}
