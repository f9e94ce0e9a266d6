"""The script that runs a model in its container, on each node. Pure."""

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpuyard.core import own_folder, shell
from gpuyard.core.task_script import TIMED_OUT_LINE
from gpuyard.formats.models.context.settings import Script, Settings
from gpuyard.formats.models.model import Machine, Model
from gpuyard.formats.models.results.log_scan import MODEL_ENDS, MODEL_STARTS
from gpuyard.formats.models.run.distributed import Launch
from gpuyard.formats.models.tools.chain import Tooling

PROJECT = "/myworkspace"
# In the job's output: lines of NAME VALUE, of which the last for each name stands.
FACTS = ".facts"
# Where a container finds the model's git repository.
CHECKOUT = "/.gpuyard-checkout"
SCRIPT_LIMIT_S = 600
# The fact that the job's copy of the project holds written files that its output lacks.
LEFT = "left"
_FORWARD = """\
#!/bin/sh
# shellcheck disable=SC2034
{supervise}
supervise sh "$GPUYARD_FILES/run.sh"
exit "$code"
"""
_PARTS = ("probe.sh", "written.sh")


@dataclass(frozen=True)
class InPod:
    """What a pod does for itself, where on other targets a host has done it."""

    # Whether any lines call pod.sh.
    active: bool = False
    files: Mapping[str, str] = field(default_factory=dict)
    # Shell text, for before the run directory is made and for the very end.
    first: Sequence[str] = ()
    last: Sequence[str] = ()


@dataclass(frozen=True)
class Steps:
    model: Model
    settings: Settings
    machine: Machine
    # The model's own script, as a path in the project.
    script: str
    args: str
    tooling: Tooling
    launch: Launch
    # Shell text, for the start and for fetching data.
    first: Sequence[str] = ()
    data: Sequence[str] = ()
    # 0 is no limit.
    timeout_s: int = 0
    skip_model_run: bool = False
    skip_gpu_arch: bool = True
    in_pod: InPod = InPod()


def files(steps: Steps) -> dict[str, str]:
    """Return the job's files. It starts with the one that `first_file` names."""
    own = {"run.sh": _run_script(steps), "model.sh": _model_script(steps), "keep-exit.sh": _fragment("keep_exit.sh")}
    if first_file(steps.settings) == "forward.sh":
        supervise = shell.fragments_beside(own_folder.__file__)("supervise.sh")
        own["forward.sh"] = _FORWARD.format(supervise=supervise)
    return {**steps.tooling.files, **steps.in_pod.files, **own}


def first_file(settings: Settings) -> str:
    """Return the script to start. Slurm signals only a task's first process, unless it has checkpoints."""
    return "forward.sh" if settings.target == "slurm" and not settings.checkpoint else "run.sh"


def file_name(text: str) -> str:
    return re.sub(r"[^\w.+-]", "_", text, flags=re.ASCII).lstrip(".")[:100] or "model"


def _fragment(name: str) -> str:
    return "#!/bin/sh\n" + shell.fragments_beside(__file__)(name)


def _run_script(steps: Steps) -> str:
    settings = steps.settings
    lines = [_fragment("run.sh"), *(_fragment(name).partition("\n")[2] for name in _PARTS), *steps.first]
    if steps.in_pod.active:
        lines.append(_fragment("pod.sh").partition("\n")[2])
    if settings.checkpoint:
        # Inherited by every wrapper, which the signal would end. A program's own handler still gets it.
        lines.append(f"trap '' {settings.checkpoint.signal}")
    lines += [f"{name}={shlex.quote(value)}" for name, value in _variables(steps).items()]
    lines.append(f"export _GPUYARD_TIMEOUT={steps.timeout_s}")
    prepare = [
        *steps.tooling.before,
        *(f"{_call(script)} || exit" for script in settings.pre_scripts),
        *([f"_copy_in {shlex.quote(folder + '/.')} || exit"] if (folder := posixpath.dirname(steps.script)) else []),
        *([] if folder else [f"_copy_in {shlex.quote(steps.script)} || exit"]),
        *steps.data,
        *steps.launch.lines,
    ]
    finish = [*(f"_after {_call(script)}" for script in settings.post_scripts), *steps.tooling.after]
    finish += steps.in_pod.last
    for name, body in {"_prepare": prepare, "_model": _model_lines(steps), "_finish": finish}.items():
        # As they are written: `set -x` would show them with the values of secrets filled in.
        shown = [f"printf '+ %s\\n' {shlex.join(body)} >&2"] if settings.debug and body else []
        # Not indented, since a quoted word may span lines.
        lines += [f"{name}() {{", *shown, *(body or [":"]), "}"]
    return "\n".join([*lines, *steps.in_pod.first, "_run", ""])


def _variables(steps: Steps) -> Mapping[str, str]:
    model, settings = steps.model, steps.settings
    skipped = model.skip_gpu_arch if steps.skip_gpu_arch else ()
    # madengine's scripts expect a repository under its own name.
    repository = model.url.rstrip("/").rpartition("/")[2].rpartition(":")[2].removesuffix(".git")
    return {
        "_directory": file_name(repository) if model.url else "run_directory",
        "_checkout": CHECKOUT if model.url else "",
        "_facts": FACTS,
        "_left": LEFT,
        # A pod's copy of the project cannot be left for later.
        "_most_bytes": "" if settings.target == "k8s" else str(own_folder.MOST_BYTES),
        "_starts": MODEL_STARTS,
        "_ends": MODEL_ENDS,
        "_timed_out": TIMED_OUT_LINE,
        "_script_limit": str(SCRIPT_LIMIT_S),
        "_known_architecture": steps.machine.architecture,
        "_known_product": steps.machine.product,
        "_skip_architectures": " ".join(map(file_name, skipped)),
        "_node_check": str(int(settings.slurm.enable_node_check)),
        "_verbose_check": str(int(settings.slurm.verbose_node_check)),
        "_system_report": f"{file_name(model.name)}_env.txt" if settings.gen_sys_env_details else "",
    }


def _call(script: Script) -> str:
    return f"_script {shlex.quote(script.path)} {shlex.quote(script.args)}"


def _model_lines(steps: Steps) -> list[str]:
    if steps.skip_model_run:
        return ['_fact skipped "--skip-model-run was given"', ': > "$_GPUYARD_SCRATCH/ended"']
    # Users' shell text may be written for bash, and a slip in it must not keep the rest of this script from running.
    command = f'trap : TERM INT; {steps.tooling.prefix} "$0" "$GPUYARD_FILES/model.sh"'
    return [f'"$_shell" -c {shlex.quote(command)} "$_shell"']


def _model_script(steps: Steps) -> str:
    """Return the script that runs the model. It is a file, since some profilers expand arguments again."""
    name = posixpath.basename(steps.script)
    program = (steps.launch.prefix or "python3") if name.endswith(".py") else '"$_shell"'
    innermost = f'sh "$GPUYARD_FILES/keep-exit.sh" {program} {shlex.quote(f"./{name}")}'
    command = " ".join(filter(None, [_wrapper(steps.settings), innermost, steps.args]))
    return f"#!/bin/bash\n_shell=$(command -v bash || echo sh)\ntrap : TERM INT\n{command}\n"


def _wrapper(settings: Settings) -> str:
    """Return encapsulate_script, with a path in the project adjusted to the run directory below it."""
    first = re.match(r"\s*(\w[\w.+-]*(?:/[\w.+-]+)+\.sh)(?=\s|$)", settings.encapsulate_script)
    if not first:
        return settings.encapsulate_script.strip()
    here, there = first[1], f"../{first[1]}"
    return f'"$_shell" "$([ -f {here} ] && echo {here} || echo {there})"{settings.encapsulate_script[first.end() :]}'
