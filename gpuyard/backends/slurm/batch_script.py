"""What a user's own batch script needs, to run in the batch step as it would under sbatch. Pure."""

import re
from dataclasses import replace

from gpuyard.core import shell
from gpuyard.core.run import JOB_FILES, Job
from gpuyard.target.program import module_loader

# Slurm is given gpuyard's own folder and log, so start.sh does what these ask for.
OPTIONS = ("--chdir", "--input", "--output", "--error", "--open-mode")

_fragment = shell.fragments_beside(__file__)
_NUMBERS = {
    "A": "${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}",
    "a": "${SLURM_ARRAY_TASK_ID:-4294967294}",
    "b": "$((${SLURM_ARRAY_TASK_ID:-4294967294} % 10))",
    "J": "$SLURM_JOB_ID",
    "j": "$SLURM_JOB_ID",
    "n": "0",
    "t": "0",
}
_NAMES = {"N": '"${HOSTNAME%%.*}"', "s": "batch", "u": '"$SLURM_JOB_USER"', "x": '"$SLURM_JOB_NAME"', "%": "%"}


def is_ours(option: str) -> bool:
    name, equals, _ = option.partition("=")
    return bool(equals) and name in OPTIONS


def batch_lines(job: Job) -> list[str]:
    """Return the lines of batch.sh that prepare for a user's batch script."""
    # Imported here, so that a plain command does not wait for it to load.
    from gpuyard.core import script_steps

    text = _text(job)
    lines = [_fragment("script.sh"), f"_watches_steps={int(script_steps.overlooks_failed_steps(text))}"]
    # With several tasks, a program that the script calls may start them.
    only_if = "" if script_steps.names_srun(text) else "((GPUYARD_TASKS == 1)) || "
    lines.append(f"{only_if}_choose_mpi_for_script")
    if not re.search(r"^[^#\n]*\b(module|ml) ", text, re.MULTILINE):
        return lines
    # Under sbatch it inherits `module` from a login shell, which a submission over SSH has not had.
    functions = "export -f module ml _module_raw 2> /dev/null"
    return [*lines, module_loader(), "_load_modules 2> /dev/null", functions]


def _text(job: Job) -> str:
    return "\n".join(text for name, text in job.files.items() if f"{JOB_FILES}/{name}" in job.command)


def started(job: Job) -> Job:
    """The job whose task script leads to start.sh."""
    return replace(job, command=("bash", f"{JOB_FILES}/../start.sh", *job.command))


def start_script(job: Job, name: str) -> str:
    """`name` is the user's for the job. Slurm's own has the run's id in it."""
    given = dict(option.split("=", 1) for option in job.options.get("sbatch", ()) if is_ours(option))
    lines = ["#!/bin/bash", _fragment("start.sh"), f"export SLURM_JOB_NAME={shell.word(name)}"]
    if folder := given.get("--chdir"):
        lines.append(f"cd -- {shell.word(folder)} || _fail {shell.word(f'change to {folder}')}")
    if given.get("--open-mode", "").lower().startswith("a"):
        lines.append("_append=1")
    if source := given.get("--input"):
        lines.append(f"exec < {_file(source)} || _fail {shell.word(f'read {source}')}")
    output, error = given.get("--output"), given.get("--error")
    # Always through a pipe, or `echo > /dev/stderr` would empty the log.
    lines.append(f'_copy {_file(output or "none")}; exec >&"$_to" {{_to}}>&-')
    if error and error != output:
        lines.append(f'_copy {_file(error)}; exec 2>&"$_to" {{_to}}>&-')
    else:
        lines.append("exec 2>&1")
    return "\n".join([*lines, 'exec "$@"', ""])


def _file(pattern: str) -> str:
    """sbatch's filename pattern as a word for the shell."""
    if pattern.lower() == "none":
        return "/dev/null"
    if "\\" in pattern:
        return shell.word(re.sub(r"\\(.?)", r"\1", pattern))
    parts = []
    for width, letter, plain in re.findall(r"%([0-9]*)([AabJjntNsux%])|(%|[^%]+)", pattern):
        if letter in _NUMBERS:
            parts.append(f'"$(printf %0{min(int(width or 1), 10) or 1}d "{_NUMBERS[letter]}")"')
        else:
            parts.append(_NAMES.get(letter) or shell.word(plain))
    return "".join(parts)
