# shellcheck shell=sh
# Runs as root in a container whose own user is not, with the outputs' paths as arguments.
read -r _owner < /.gpuyard-storage/asks
umask 022
chown -hR "$_owner" /.gpuyard-storage/*/
# A mount is the machine's, and outlasts the container.
_is_mounted() {
    while read -r _ _ _ _ _point _; do
        _point=$(printf %b "$_point")
        [ "$_point" = / ] || case $1/ in "$_point"/*) return 0 ;; esac
    done < /proc/self/mountinfo
    return 1
}
for _path; do
    _parent=${_path%/*}/
    _real=$_parent
    while [ ! -d "$_real" ]; do _real=${_real%/*/}/; done
    ! _is_mounted "$(cd -P "$_real" && pwd)" || continue
    mkdir -p "$_parent" && chmod a+rwx "$_parent"
    [ ! -e "$_path" ] || _is_mounted "$_path" || chown -h "$_owner" "$_path"
done
