"""Find the batch script that a command names, and make a job's command of it."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.backends import capabilities
from gpuyard.core import shell
from gpuyard.core.run import JOB_FILES, JOB_ID, Job, Target
from gpuyard.core.validate import job_name
from gpuyard.formats.command.arguments import shell_operand
from gpuyard.formats.command.options import Options
from gpuyard.formats.command.sbatch import syntax
from gpuyard.frozen import frozen
from gpuyard.log import logger
from gpuyard.target.transports import transport_to

_SUFFIXES = (".sbatch", ".slurm")
# Slurm's default for max_script_size.
_LARGEST = 4 << 20
# How a compiled program starts, which need not be read in full.
_ELF = b"\x7fELF"


@frozen
class Script:
    # As the user wrote it.
    path: str
    text: str
    interpreter: tuple[str, ...]
    arguments: tuple[str, ...]

    def as_command_of(self, job: Job) -> Job:
        """As under sbatch, a copy runs, so that the file need be neither executable nor on the nodes."""
        name = job_name(PurePath(self.path).name)
        return replace(
            job, command=(*self.interpreter, f"{JOB_FILES}/{name}", *self.arguments), files={name: self.text}
        )

    def commands(self) -> Iterator[tuple[str, str]]:
        """Yield each line that is no comment, after its place."""
        for number, line in enumerate(self.text.split("\n"), 1):
            if not line.lstrip().startswith("#"):
                yield f"{self.path}:{number}", line


def takes_batch_scripts(target: Target) -> bool:
    """Whether the target has sbatch, and so can run a script in its batch step."""
    return capabilities(target.backend).has("options.sbatch")


def find(command: Sequence[str], options: Options, target: Target, ask: bool) -> Script | None:
    """Without `ask`, a file that is only on the target's host is not seen."""
    if not command:
        return None
    flags, at = shell_operand(command)
    launcher = (options.get("launcher") or "").lower()
    path = command[at] if at < len(command) and "c" not in flags else ""
    is_named_so = launcher == "script" or path.endswith(_SUFFIXES)
    text = _read_here(path, options)
    if target.host and not options.get("snapshot") and ask and re.search("[./]", path):
        text = _agreed(text, _read_there(path, options, target), path, target, is_named_so)
    if text is None and is_named_so and launcher != "direct":
        where = f"here or on {target.host}" if target.host and ask and not options.get("snapshot") else "here"
        raise GpuyardError(f"There is no batch script {path or command[0]} {where}. Give the path of a text file.")
    if text is None or not (is_named_so or syntax.has_directives(text)):
        for words in syntax.passed_over(text or "", path):
            logger.warning(words)
        if text and not launcher and takes_batch_scripts(target) and not options.get("image"):
            _refuse_nested_steps(text, path)
        for word in command[at + 1 :][:4]:
            # An argument may be any file.
            with contextlib.suppress(GpuyardError, OSError):
                if syntax.has_directives(_read_here(word, options) or ""):
                    logger.warning(f"the #SBATCH lines of {word} are not read. For that, give the file as the command.")
        return None
    if launcher == "direct":
        logger.warning(f"with --launcher direct, the #SBATCH lines of {path} are not read.")
        return None
    if launcher not in ("", "script"):
        raise GpuyardError(
            f"{path} is a batch script, which starts its own tasks. Leave out --launcher {launcher}, "
            "or replace the file's #SBATCH lines with flags."
        )
    for words in syntax.passed_over(text, path):
        logger.warning(words)
    return Script(path, text, tuple(command[:at]) or _interpreter(text, path), tuple(command[at + 1 :]))


def _refuse_nested_steps(text: str, path: str) -> None:
    """A plain command is a step that holds the whole allocation, for which its srun would wait for ever."""
    # Imported here, so that a plain command does not wait for it to load.
    from gpuyard.core import script_steps

    is_for_a_shell = path.endswith(".sh") or re.match(r"#!.*sh\b", text)
    calls = any(script_steps.srun_lines(script_steps.with_srun_spelled_out(text)))
    if is_for_a_shell and calls and not re.search("--overlap|SLURM_OVERLAP", text):
        raise GpuyardError(
            f"{path} calls srun, but has no #SBATCH line. To run it once, as sbatch does, add --launcher script. "
            "To run it once for each task, where an srun would wait for ever, add --launcher direct."
        )


def as_one_task(script: Script, job: Job) -> Job:
    """Where a script cannot have Slurm's batch step, it is the job's only task."""
    wanted = job.resources
    variables: dict[str, object] = {
        **dict.fromkeys(["SLURM_JOB_ID", "SLURM_JOBID"], JOB_ID),
        **dict.fromkeys(["SLURM_NNODES", "SLURM_JOB_NUM_NODES", "SLURM_NTASKS", "SLURM_NTASKS_PER_NODE"], 1),
        **dict.fromkeys(["SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID"], 0),
        **dict.fromkeys(["SLURM_GPUS_ON_NODE", "SLURM_GPUS_PER_NODE"], wanted.gpus_per_node),
        **dict.fromkeys(["SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"], wanted.cpus_per_task or 1),
        "SLURM_JOB_NAME": job.name,
    }
    # Only those that it names, since frameworks change their ways at the sight of some.
    named = set(re.findall(r"\bSLURM_\w+", "\n".join(line for _, line in script.commands())))
    environment = {name: str(value) for name, value in variables.items() if name in named}
    exports = 'SLURM_SUBMIT_DIR="$PWD"'
    if job.array:
        indices = job.indices
        counts = {"COUNT": len(indices), "MIN": indices[0], "MAX": indices[-1]}
        environment |= {f"SLURM_ARRAY_TASK_{name}": str(count) for name, count in counts.items()}
        exports += ' SLURM_ARRAY_TASK_ID="$GPUYARD_ARRAY_INDEX"'
    job = replace(job, command=("sh", "-c", f'export {exports}; exec "$@"', "sh", *job.command))
    return replace(job, environment={**environment, **job.environment})


def one_task_faults(script: Script, job: Job, why: str, on_slurm: bool) -> Iterator[str]:
    """For the job that `as_one_task` gives. `why` is such as "with --image"."""
    # Imported here, so that a plain command does not wait for it to load.
    from gpuyard.core import script_steps

    for flag, count in (("--nodes", job.resources.nodes), ("--ntasks-per-node", job.resources.tasks_per_node)):
        if count > 1:
            yield f"{script.path}: {flag}={count}: {why} a batch script is the job's only task. Ask for one."
    known = {*job.environment, "SLURM_SUBMIT_DIR"}
    known |= set(re.findall(r"\b(SLURM_\w+)=", script.text))
    for number in script_steps.srun_lines(script.text):
        place = f"{script.path}:{number}"
        yield f"{place}: srun: {why} a batch script is the job's only task. Run the program without srun."
    for place, line in script.commands():
        # One with a default, as in ${NAME:-1}, is meant to do without.
        for braced, bare in re.findall(r"\$(?:\{(SLURMD?_\w+)\b(?!:?[-=+])|(SLURMD?_\w+))", line):
            name = braced or bare
            is_of_no_array = name.startswith("SLURM_ARRAY_") and not job.array
            if not on_slurm and name not in {*known, "SLURM_ARRAY_TASK_ID"} and not is_of_no_array:
                yield f"{place}: {name}: {why} nothing sets this variable. Give it with --env, or do without."


def _interpreter(text: str, path: str) -> tuple[str, ...]:
    # As for Linux, all that follows the program is one argument.
    if text.startswith("#!") and (words := text.partition("\n")[0][2:].strip().split(None, 1)):
        return tuple(words)
    raise GpuyardError(
        f"{path}:1: a batch script has to start with its interpreter. Add #!/bin/bash as the first line."
    )


def _read_here(path: str, options: Options) -> str | None:
    snapshot = options.get("snapshot")
    root = os.path.expanduser(snapshot) if snapshot and snapshot is not True else ""
    workdir = os.path.expanduser(options.get("workdir") or "")
    if not path or "\0" in f"{path}{workdir}{root}":
        return None
    for file in (os.path.join(root, workdir, path), os.path.join(root, path), path, shutil.which(path)):
        if file and os.path.isfile(file) and os.access(file, os.R_OK):
            with open(file, "rb") as stream:
                start = stream.read(1024)
                return None if start.startswith(_ELF) else _decoded(start + stream.read(_LARGEST), path)
    return None


def _read_there(path: str, options: Options, target: Target) -> str | None:
    file, workdir = shell.word(path), shell.path(os.fspath(options.get("workdir") or "~"))
    lines = [
        f"cd {workdir} 2> /dev/null",
        f"[ -f {file} ] && [ -r {file} ] && head -c 64 < {file} | grep -aq '#' || exit 0",
        f"head -c {_LARGEST + 1} < {file}",
    ]
    reply = transport_to(target).execute("\n".join(lines))
    if reply.code != 0:
        raise GpuyardError(f"Could not reach {target.host}: {reply.complaint}")
    return _decoded(reply.output, path) if reply.output and not reply.output.startswith(_ELF) else None


def _agreed(here: str | None, there: str | None, path: str, target: Target, is_named_so: bool) -> str | None:
    if here is None or there is None:
        return there if here is None else here
    if here != there and (is_named_so or syntax.has_directives(here) or syntax.has_directives(there)):
        raise GpuyardError(
            f"The batch script {path} is both here and on {target.host}, and the two differ. "
            "To run this one, add --snapshot or copy it there. To run that one, submit from another folder."
        )
    return here


def _decoded(content: bytes, path: str) -> str | None:
    """Drop the mark and the line ends that Windows adds. Every other byte stays, so no encoding is guessed."""
    # Among other line ends, a lone carriage return is the script's own.
    text = content.decode("utf-8-sig", "surrogateescape").replace("\r\n" if b"\n" in content else "\r", "\n")
    if "\0" not in text and len(content) <= _LARGEST:
        return text
    if "#SBATCH" not in text[:65536].replace("\0", ""):
        return None
    if "\0" in text:
        raise GpuyardError(f"{path} holds NUL bytes, as a file that is saved as UTF-16 does. Save it as UTF-8.")
    raise GpuyardError(f"{path} is larger than the {_LARGEST >> 20} MiB that a batch script may be. Move its data out.")
