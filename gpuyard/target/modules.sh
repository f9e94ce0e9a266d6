# shellcheck shell=bash
# `module` is a function of login shells, which a batch script need not have inherited.
_load_modules() {
    local _file _module _path=$PATH
    # The profile comes first, since a site sets MODULEPATH and its default modules in files beside Lmod's own.
    for _file in /etc/profile "${MODULESHOME:-/usr/share/modules}/init/bash" /etc/profile.d/{*lmod,modules}.sh; do
        # shellcheck disable=SC1090
        command -v module > /dev/null || [[ ! -r $_file ]] || . "$_file" > /dev/null
    done
    # Debian's profile starts PATH afresh.
    [[ :$PATH: == *":$_path:"* ]] || PATH=$_path:$PATH
    if ! command -v module > /dev/null; then
        echo "gpuyard: $HOSTNAME has no command \"module\", so it cannot load $*." >&2
        return 1
    fi
    # An inherited `module` may lack the folders that a login adds, such as by the user's own "module use".
    _path=$(bash -lc 'echo; echo "${MODULEPATH:-}"' 2> /dev/null < /dev/null | tail -n 1)
    [[ -z $_path || $_path == "${MODULEPATH:-}" ]] || export MODULEPATH=${MODULEPATH:+$MODULEPATH:}$_path
    for _module; do
        module load "$_module" && continue
        echo "gpuyard: $HOSTNAME cannot load the module $_module. \"module avail\" lists those that there are." >&2
        return 1
    done
}
