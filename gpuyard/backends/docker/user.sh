# shellcheck shell=sh disable=SC2154
# Under a rootless engine, the container's root is the user already.
if [ "$(id -u)" = 0 ] || docker info --format '{{.SecurityOptions}}' 2> /dev/null | grep -q rootless; then
    set -- --user=0:0 "$@"
else
    # The image does not know the user, and PyTorch, git and ssh fail without a name.
    _name=$(id -un 2> /dev/null) || _name=user
    [ -s "$_folder/passwd" ] || printf '%s\n' root:x:0:0::/root:/bin/sh "$_name:x:$(id -u):$(id -g)::/tmp/home:/bin/sh" \
        nobody:x:65534:65534::/:/bin/false > "$_folder/passwd" || exit
    set -- --user="$(id -u):$(id -g)" --mount="type=bind,source=$_folder/passwd,target=/etc/passwd,readonly" "$@"
    for _group in $(id -G); do set -- --group-add="$_group" "$@"; done
fi
