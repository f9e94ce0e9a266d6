# shellcheck shell=sh
# Sets $_python. On EL8 and SLES 15, python3 is 3.6, and a newer one lies beside it.
_find_python() {
    if [ -n "${GPUYARD_PYTHON:-}" ]; then set -- "$GPUYARD_PYTHON"; else
        set -- python3 python3.15 python3.14 python3.13 python3.12 python3.11 python3.10 python3.9 python /usr/bin/python3
    fi
    for _python; do
        "$_python" -IS -c 'import sys; sys.exit(sys.version_info < (3, 9))' < /dev/null > /dev/null 2>&1 && return
    done
    echo "gpuyard: $(uname -n) has no Python 3.9 or newer${GPUYARD_PYTHON:+ at $GPUYARD_PYTHON}." \
        "Install one there, or name one with GPUYARD_PYTHON." >&2
    return 127
}
