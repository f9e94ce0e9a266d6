"""The script that each task of a job runs, in its container if it has one. It needs only `sh`. Pure.

Variables are set here, and not through a runtime's flags, because each runtime has its own ideas about quoting and
about whether the image's value wins.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpuyard.core import gpu_check, own_folder, shell
from gpuyard.core.launchers import LAUNCHERS
from gpuyard.core.run import Job, Run

# Where a container finds the job's folder.
INSIDE = "/.gpuyard"
# And its JOB_OUTPUT, which on the target is results/JOB in the work folder. Its Code is code/JOB there.
OUTPUT_INSIDE = "/.gpuyard-output"
# In JOB_OUTPUT: a server's URL, written once it answers. A backend removes it before each attempt.
ENDPOINT_FILE = ".endpoint"
# A job that fails after printing a line that starts so has kept a time limit of its own, and counts as timed out.
TIMED_OUT_LINE = "gpuyard: timed out"

# Without a container, the script is run by its absolute path.
_WORK = "${0%/*/*/*}"
_IMAGE_WORKDIR = """\
if [ -r /etc/rc ]; then
    while IFS= read -r _line; do
        case $_line in "cd "*) eval "$_line" ;; esac
    done < /etc/rc
fi"""

# RDMA pins memory, and a job inherits the soft limit of the shell that submitted it.
_DEFAULTS = """\
# shellcheck disable=SC3045
ulimit -S -l "$(ulimit -H -l)" 2> /dev/null
export PYTHONUNBUFFERED="${PYTHONUNBUFFERED-1}\""""
# gloo offers its peers the address of the host's name, which Debian's /etc/hosts makes 127.0.1.1. The default route has
# the lowest destination.
_GLOO = """\
if [ -z "${GLOO_SOCKET_IFNAME:-}" ] && read -r _host < /proc/sys/kernel/hostname; then
    _address=$(getent ahostsv4 "$_host" || while read -r _first _names; do
        for _name in ${_names%%#*}; do [ "$_name" != "$_host" ] || echo "$_first"; done
    done < /etc/hosts)
    _lowest=4294967296
    case $_address in 127.*)
        while read -r _name _to _; do
            if [ "$_name" = Iface ] || [ "$((0x$_to >= _lowest))" = 1 ]; then continue; fi
            _lowest=$((0x$_to))
            export GLOO_SOCKET_IFNAME="$_name"
        done < /proc/net/route
    esac
fi 2> /dev/null"""
# Apptainer's --nv binds the driver there, but only an image that Apptainer built puts the folder on the path.
_APPTAINERS_LIBRARIES = """\
[ ! -e /.singularity.d/libs/libcuda.so.1 ] || case :${LD_LIBRARY_PATH:-}: in
    *:/.singularity.d/libs:*) ;;
    *) export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}/.singularity.d/libs" ;;
esac"""

# Activation scripts of conda's packages are often written for bash alone.
_PREFER_BASH = """\
if [ -z "${{BASH_VERSION:-}}" ] && [ -r "{folder}/task.sh" ] && command -v bash > /dev/null; then
    exec bash "{folder}/task.sh"
fi"""
_VENV = """\
if [ ! -x "$_env/bin/python" ]; then
    printf 'gpuyard: %s has no virtual environment at %s: bin/python is missing, or links to nothing.\\n' \\
        "$(uname -n)" "$_env" >&2
    exit 1
fi
export VIRTUAL_ENV="$_env" PATH="$_env/bin:$PATH"
unset PYTHONHOME"""
# A job has not read the profile that defines `conda`, and an image may hold an environment without the program.
_CONDA = """\
_activation=
for _conda in "${CONDA_EXE:-}" conda "${MAMBA_EXE:-}" micromamba "$HOME/miniforge3/bin/conda" \\
    "$HOME/miniconda3/bin/conda" "$HOME/anaconda3/bin/conda" "$HOME/.local/bin/micromamba" /opt/conda/bin/conda; do
    case ${_conda##*/} in
        *mamba) _activation=$("$_conda" shell activate --shell posix "$_env" 2> /dev/null) && break ;;
        *) _activation=$("$_conda" shell.posix activate "$_env" 2> /dev/null) && break ;;
    esac
    _activation=
done
if [ -n "$_activation" ]; then
    eval "$_activation"
elif [ -z "${_env##/*}" ] && [ -d "$_env/conda-meta" ]; then
    export CONDA_PREFIX="$_env" PATH="$_env/bin:$PATH"
    # shellcheck disable=SC1090
    for _script in "$_env"/etc/conda/activate.d/*.sh; do [ ! -r "$_script" ] || . "$_script"; done
else
    unset CONDA_PREFIX
fi
if [ ! -d "${CONDA_PREFIX:-}/conda-meta" ]; then
    printf 'gpuyard: %s has no conda environment %s. Give its path, or set CONDA_EXE to the conda that knows it.\\n' \\
        "$(uname -n)" "$_env" >&2
    exit 1
fi"""


def task_script(job: Job, preamble: Sequence[str] = (), in_workdir: bool = False, in_pod: bool = False) -> str:
    """For jobs/JOB/task.sh in the work folder.

    `preamble` is the backend's, and sets the GPUYARD_* variables that differ between tasks. `in_workdir` says that
    the runtime starts a task in its image's own folder, and `in_pod` that Kubernetes has handed out its GPUs.
    """
    folder = job_folder(job)
    output = OUTPUT_INSIDE if job.image else f"{_WORK}/results/{job.owner}"
    lines = ["#!/bin/sh", *([_PREFER_BASH.format(folder=folder)] if job.conda else []), *preamble]
    lines.append(f'export GPUYARD_FILES="{folder}/files" GPUYARD_OUTPUT="{output}"')
    lines += [_DEFAULTS, *([_GLOO] if job.resources.nodes > 1 else [])]
    if job.secrets:
        lines.append(f'. "{folder}/secrets.sh"')
    copy = _snapshot(job)
    # A pod's copy is its own already.
    if own_folder.is_needed(job) and not in_pod:
        lines += [f"cd {copy} || exit", *own_folder.lines(job, folder)]
        copy = '"$_own"'
    if job.code or job.workdir or not in_workdir:
        lines.append(_change_folder(job, copy))
    for name, value in job.environment.items():
        lines.append(f"unset {name}" if value is None else f"export {name}={shell.word(value)}")
    if job.conda:
        lines += [f"_env={shell.path(job.conda) if '/' in job.conda else shell.word(job.conda)}", _CONDA]
    if job.venv:
        lines += [f"_env={shell.path(job.venv)}", _VENV]
    lines += [f'export {name}={shell.word(first)}"${{{name}:+:${name}}}"' for name, first in job.prepend.items()]
    if job.code:
        # Turns on the hook of `with_snapshot_hook`.
        lines.append(f'export GPUYARD_SNAPSHOT={copy} PYTHONPATH="$GPUYARD_FILES${{PYTHONPATH:+:$PYTHONPATH}}"')
    if job.image:
        lines.append(_APPTAINERS_LIBRARIES)
    lines += gpu_check.lines(job, in_pod)
    return "\n".join([*lines, *LAUNCHERS[job.launcher].lines(job), ""])


def with_snapshot_hook(run: Run) -> Run:
    """Give each job with code the hook that puts its snapshot ahead of an editable install. It is not recorded."""
    if not any(job.code for job in run.jobs):
        return run
    hook = {"sitecustomize.py": Path(__file__).with_name("snapshot_hook.py").read_text(encoding="utf-8")}
    return replace(run, jobs=tuple(replace(job, files={**job.files, **hook}) if job.code else job for job in run.jobs))


def job_folder(job: Job) -> str:
    """Where a script of the job's folder finds that folder, as shell text for double quotes."""
    return INSIDE if job.image else "${0%/*}"


def _snapshot(job: Job) -> str:
    """Shell text for the task's copy of the code."""
    return shell.word(job.code.path) if job.code and job.image else f'"{_WORK}/code/{job.owner}"'


def _change_folder(job: Job, copy: str) -> str:
    if job.code and not (job.workdir or "").startswith(("/", "~")):
        return f"cd {copy}{'/' + shell.word(job.workdir) if job.workdir else ''} || exit"
    if job.workdir:
        return f"cd {shell.path(job.workdir)} || exit"
    return _IMAGE_WORKDIR if job.image else "cd || exit"


def secrets_script(values: Mapping[str, str]) -> str:
    return "".join(f"export {name}={shell.word(value)}\n" for name, value in values.items())
