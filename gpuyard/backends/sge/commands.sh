# shellcheck shell=sh
# Most sites set Grid Engine up in the profile, which a command sent over SSH has not read.
if ! command -v qconf > /dev/null || [ -z "${SGE_ROOT:-}" ]; then
    _profile=$(bash -lc env 2> /dev/null < /dev/null)
    for _name in SGE_ROOT SGE_CELL SGE_QMASTER_PORT SGE_EXECD_PORT SGE_CLUSTER_NAME; do
        _value=$(printf '%s\n' "$_profile" | sed -n "s/^$_name=//p")
        [ -z "$_value" ] || printenv "$_name" > /dev/null || export "$_name=$_value"
    done
    PATH=$PATH:$(printf '%s\n' "$_profile" | sed -n 's/^PATH=//p' | tail -n 1)
    PATH=${PATH%:}
    # PBS has a qsub too, but no qconf.
    command -v qconf > /dev/null || {
        echo "$(uname -n) has no Grid Engine commands. Run this on a submit host, or name one with --host." >&2
        exit 127
    }
fi
# Or qconf breaks long lines.
export SGE_SINGLE_LINE=1
# Reads `qconf -sc`, and prints the name of what counts GPUs: a usual one, or else the only one that can be meant.
_gpu_complex() {
    awk '/^#/ || $6 == "NO" || $3 !~ /^(INT|DOUBLE|RSMAP)$/ { next }
        tolower($1) ~ /^(n|n_|num_|slots_|nvidia_)?gpus?(_cards?)?$|^cuda$/ { usual[++u] = $1 }
        tolower($1) ~ /gpu/ && tolower($1) !~ /mem|ram/ { other[++o] = $1 }
        END { if (u) print usual[1]; else if (o == 1) print other[1] }'
}
_gpu_type_complex() { awk 'tolower($1) ~ /^gpu_?(type|model|name)$/ { print $1; exit }'; }
