# shellcheck shell=sh disable=SC2154
# Runs in the work folder, outside any container. $_try/phase tells a driver how far it has come.
_phase() { echo "$1" > "$_try/phase.new" && mv -f "$_try/phase.new" "$_try/phase"; }
_fail() { echo "gpuyard: $1" >&2; return 1; }
_remove() { rm -rf "$1" 2> /dev/null || { chmod -R u+rwX "$1" && rm -rf "$1"; }; }
# _copy SOURCE DESTINATION, sharing blocks where the file system can.
_copy() {
    if cp --help 2>&1 | grep -q -e --reflink; then cp -a --reflink=auto "$1" "$2"; else cp -a "$1" "$2"; fi
}

# _adopt NAME WORK: an earlier run's artifact. Links are safe, since a job only ever gets a copy.
_adopt() {
    [ ! -d "artifacts/$1" ] || return 0
    if [ ! -e "$2/artifacts/$1/$1" ] && [ ! -f "$2/artifacts/$1/$1.tar.gz" ]; then
        echo "The artifact \"$1\" is no longer in $2. Run the job that makes it again." >&2
        return 1
    fi
    mkdir -p artifacts && _remove "artifacts/.$1" || return
    cp -al "$2/artifacts/$1" "artifacts/.$1" 2> /dev/null ||
        { _remove "artifacts/.$1" && _copy "$2/artifacts/$1" "artifacts/.$1"; } || return
    mv "artifacts/.$1" "artifacts/$1"
}

# _give NUMBER NAME
_give() {
    mkdir -p "$_try/box/in/$1" && if [ -f "artifacts/$2/$2.tar.gz" ]; then
        tar -xpzf "artifacts/$2/$2.tar.gz" -C "$_try/box/in/$1"
    else
        _copy "artifacts/$2/$2" "$_try/box/in/$1/$2"
    fi && [ ! -L "$_try/box/in/$1/$2" ] && return
    _fail "it cannot be given the artifact \"$2\" from $PWD/artifacts."
}

# _blobs download|upload|upload-new NUMBER URL CONTAINER COVERED...
_blobs() (
    _python=$(_name_python) || _fail "$(uname -n) has no Python 3.9 or newer, which copies blobs." || exit
    _way=$1 _number=$2
    shift 2
    # shellcheck disable=SC1091
    [ ! -e "$_job/secrets.sh" ] || . "$_job/secrets.sh"
    export GPUYARD_BLOB_WRITES="$PWD/blob-writes"
    exec "$_python" -IS -X utf8 blobs.pyz "$_way" "$PWD/$_try/box/blobs/$_number" "$_try/blobs-$_number.json" "$@"
)

_was_captured() {
    [ -e "$_try/box/captured" ] || _fail "it has no outputs to keep, having been stopped before its end."
}
# _keep NAME [archive]: the artifact appears whole, by one rename.
_keep() {
    _made=$_try/box/made/$1
    if [ -n "${2:-}" ]; then
        _made=$_try/packed/$1
        mkdir -p "$_made" && tar -czf "$_made/$1.tar.gz" -C "$_try/box/made/$1" "$1"
    elif [ ! -e "$_made" ] && [ -d "artifacts/$1" ]; then
        # This was interrupted, and has been started again.
        return
    else
        # By this a resume sees that files have gone since. No artifact has such a name.
        rm -f "$_made/.entries" && (cd "$_made" && find "$1" 2> /dev/null | wc -l > .entries)
    fi && mkdir -p artifacts && _remove "artifacts/$1" && mv "$_made" "artifacts/$1" && return
    _fail "it cannot keep the output \"$1\" in $PWD/artifacts."
}

_before() {
    _remove "$_try" && mkdir -p "$_try/box/made" && _phase before || return
    # For a container's other user. The work folder keeps everyone else out.
    chmod 777 "$_try/box" "$_try/box/made" && _inputs && _phase command && return
    _phase failed
    _remove "$_try/box"
    return 1
}

# A failed command's new files go up too, since they may be its logs. It may have died while it rewrote any other.
_after() {
    _lost=
    _phase upload
    if [ "$1" = 0 ]; then _uploads upload; else _uploads upload-new; fi
    if [ -n "$_lost" ] || { [ "$1" = 0 ] && ! _outputs; }; then
        _phase failed
        return 1
    fi
    _phase 'done' || return
    _remove "$_try/box"
    return 0
}
