# shellcheck shell=sh disable=SC2154,SC2317
# The container's user may need root, once, to be let into its folders. It asks through a file.
_let_in() {
    until [ -s "$_box/asks" ]; do
        [ -d "$_box" ] && kill -0 "$$" 2> /dev/null || return 0
        sleep 0.1
    done
    grep -qs ^0: "$_box/asks" || docker exec --user=0:0 "$GPUYARD_JOB_ID" /bin/sh /.gpuyard/let-in.sh
    : > "$_box/answered"
}
# What another user has written could be neither moved nor removed.
_take_back() {
    [ -n "$(find "$@" ! -user "$(id -u)" -print -prune 2>&1 | head -n 1)" ] || return 0
    _owner=$(id -u):$(id -g)
    if [ "$(id -u)" = 0 ]; then
        chown -hR "$_owner" "$@"
        return
    fi
    ! docker info --format '{{.SecurityOptions}}' 2> /dev/null | grep -q rootless || _owner=0:0
    # Only these, since the work folder also holds secrets.
    _paths=
    for _path; do
        shift
        set -- "$@" --mount="type=bind,source=$PWD/$_path,target=/.gpuyard-work/$_path"
        _paths="$_paths /.gpuyard-work/$_path"
    done
    # shellcheck disable=SC2086
    docker run --rm --user=0:0 --network=none --no-healthcheck --env=NVIDIA_VISIBLE_DEVICES=void --entrypoint=chown \
        "$@" "$_image" -hR "$_owner" $_paths ||
        echo "gpuyard: some files in $PWD still belong to the container's user." >&2
}

if [ "$1" != after ]; then
    if [ -n "$_box" ]; then
        sh "storage/$_job/storage.sh" before || exit
        _let_in &
        _helper=$!
    fi
    sh "jobs/$_job/docker.sh" "$@"
    _code=$?
    [ -z "$_box" ] || kill "$_helper" 2> /dev/null
    # The client may have ended before its container.
    if _said=$(docker wait "$GPUYARD_JOB_ID" 2>&1); then
        [ "$_code:$_said" = 125:0 ] || _code=${_said##*[!0-9]}
    elif ! echo "$_said" | grep -qi 'no such container'; then
        exit "$_code"
    fi
else
    _code=$2
fi
_written
[ -z "$_box" ] || sh "storage/$_job/storage.sh" after "$_code"
exit "$_code"
