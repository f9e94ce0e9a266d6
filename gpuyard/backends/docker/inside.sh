# shellcheck shell=sh
export GPUYARD_NODES=1 GPUYARD_NODE_RANK=0 GPUYARD_RANK=0 GPUYARD_LOCAL_RANK=0 GPUYARD_HEAD=127.0.0.1
export GPUYARD_ATTEMPT="${GPUYARD_ATTEMPT:-1}" GPUYARD_PORT="${GPUYARD_PORT:-61000}"
if [ "${HOME:-/}" = / ] || [ ! -w "$HOME" ]; then
    export HOME=/tmp/home
    mkdir -p "$HOME" 2> /dev/null || HOME=/tmp
fi
USER=$(id -un 2> /dev/null) || USER=user
export USER LOGNAME="$USER"
# The container's name means nothing outside it, but the machine can reach its address.
_host=$(uname -n 2> /dev/null)
[ ! -r /etc/hosts ] || while read -r _address _name _; do
    case $_address in 127.* | *[!0-9.]*) ;; *) [ "$_name" != "$_host" ] || export GPUYARD_ADDRESS="$_address" ;; esac
done < /etc/hosts
