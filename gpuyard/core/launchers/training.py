"""Training frameworks. All start through torchrun, which needs no ssh and leaves the visible devices alone. Pure."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from posixpath import basename

from gpuyard.core import shell
from gpuyard.core.launchers.parallelism import Layout, flag_value, lay_out
from gpuyard.core.run import Job

PYTHON = re.compile(r"python[0-9.]*")
_WORKER = '"$GPUYARD_OUTPUT/.worker.py"'
_OTHER_LAUNCHERS = (
    *("torchrun", "torch.distributed.run", "torch.distributed.launch", "deepspeed", "deepspeed.launcher.runner"),
    *("accelerate-launch", "accelerate.commands.launch", "horovodrun", "mpirun", "mpiexec", "srun"),
)
# Programs that start workers only under one of their commands.
_OTHER_COMMANDS = (("accelerate", "launch"), ("accelerate.commands.accelerate_cli", "launch"), ("fabric", "run"))
# torchrun's agent takes these as an order to stop, whatever it inherits.
_AGENTS_OWN = ("TERM", "INT", "HUP", "QUIT")
_MEGATRON_FSDP = ("--use-torch-fsdp2", "--use-megatron-fsdp", "--use-custom-fsdp")
_TITAN_RECIPE_FLAGS = ("--comm-backend", "--output-dir", "--resume-step", "--print-config")


def lines(job: Job) -> list[str]:
    layout = lay_out(job)
    program = _program(job, layout)
    result = [*ignore_checkpoint_signal(job), *exports(job, variables(layout)), *exports(job, ranks(layout))]
    split = max(layout.sizes.get("tensor", 1), layout.sizes.get("context", 1)) > 1
    # Megatron demands it for these sizes, and its FSDP refuses it.
    if layout.name == "megatron" and split and flag_value(job.command, *_MEGATRON_FSDP) is None:
        result += exports(job, {"CUDA_DEVICE_MAX_CONNECTIONS": '"${CUDA_DEVICE_MAX_CONNECTIONS:-1}"'})
    # Without the "--", torchrun takes a script's --log or --r for an ambiguous abbreviation of its own flags.
    if job.checkpoint:
        start = f"-- {_WORKER} {shell.words(program)}"
    elif program[0] in ("-m", "--no-python"):
        start = f"{program[0]} -- {shell.words(program[1:])}"
    else:
        start = f"-- {shell.words(program)}"
    return [*result, *torchrun(job, layout), f"exec $_torchrun {start}"]


def faults(job: Job) -> Iterator[str]:
    layout = lay_out(job)
    yield from layout.faults
    yield from signal_faults(job)
    if not job.command:
        return
    program = _program(job, layout)
    entry = program[1:] if program[0] in ("-m", "--no-python") else program
    # A Python by its path, such as /opt/env/bin/python -m torch.distributed.run.
    if entry[2:] and PYTHON.fullmatch(basename(entry[0])) and entry[1] == "-m":
        entry = entry[2:]
    if not entry or not entry[0] or entry[0].startswith("-"):
        yield f"The command starts with {job.command[0]!r}, and names no program. Give a script, or -m and a module."
    elif basename(entry[0]) in _OTHER_LAUNCHERS or (basename(entry[0]), *entry[1:2]) in _OTHER_COMMANDS:
        yield (
            f"The launcher {layout.name} starts the workers, and {entry[0]} would start them again. "
            "Give only the script and its arguments, or choose the launcher direct."
        )
    if layout.name == "torchtitan" and size_flags(job, layout) and _is_titan_recipe(job):
        yield (
            "This is the command line of TorchTitan 0.4, which has no flags for parallel sizes. "
            "Set the degrees in the Python recipe, and leave them out here."
        )
    heads, tensor = flag_value(job.command, "--num-attention-heads") or "", layout.sizes.get("tensor", 1)
    if layout.name == "megatron" and re.fullmatch(r"[0-9]{1,9}", heads) and int(heads) % tensor:
        yield f"{heads} attention heads cannot be split over a tensor parallel size of {tensor}. Choose a divisor."


def signal_faults(job: Job) -> Iterator[str]:
    if job.checkpoint and job.checkpoint.signal in _AGENTS_OWN:
        yield f"torchrun stops its workers on {job.checkpoint.signal}, so it is no checkpoint signal. Use USR1 or USR2."


def ignore_checkpoint_signal(job: Job) -> list[str]:
    return [f"trap '' {shell.word(job.checkpoint.signal)}"] if job.checkpoint else []


def exports(job: Job, values: Mapping[str, str]) -> list[str]:
    """`values` are shell text. What the job sets or unsets itself stays as it is."""
    own = {*job.environment, *job.secrets}
    return [f"export {name}={value}" for name, value in values.items() if name not in own]


def variables(layout: Layout) -> dict[str, str]:
    """Return the launcher's variables that are known before the job runs."""
    values = {"NNODES": layout.nodes, "NPROC_PER_NODE": layout.processes, "WORLD_SIZE": layout.world}
    values |= {name: layout.sizes[size] for size, name in layout.framework.variables.items() if size in layout.sizes}
    if layout.name == "deepspeed":
        values |= {"LOCAL_SIZE": layout.processes, "CROSS_SIZE": layout.nodes}
    return {name: str(value) for name, value in values.items()}


def ranks(layout: Layout) -> dict[str, str]:
    """Return shell text that sets the variables which are known only once the job runs."""
    values = {"MASTER_ADDR": '"$GPUYARD_HEAD"', "MASTER_PORT": _port(layout), "NODE_RANK": '"$GPUYARD_NODE_RANK"'}
    if layout.name == "deepspeed":
        values["CROSS_RANK"] = '"$GPUYARD_NODE_RANK"'
    return values


def meeting_place(job: Job, layout: Layout) -> tuple[str, str]:
    """The first node's address and the port, for use inside double quotes."""
    return "$MASTER_ADDR" if job.environment.get("MASTER_ADDR") else "$GPUYARD_HEAD", _port(layout).strip('"')


def torchrun(job: Job, layout: Layout) -> list[str]:
    """Lines that leave torchrun and its flags in $_torchrun, and with checkpoints write the workers' guard."""
    address, port = meeting_place(job, layout)
    result = [
        "if command -v torchrun > /dev/null; then _torchrun=torchrun; "
        "else _torchrun='python3 -m torch.distributed.run'; fi",
        # Static: with c10d the ranks need not follow the nodes, and the head has to know itself by that name.
        f'_torchrun="$_torchrun --nnodes={layout.nodes} --nproc-per-node={layout.processes} '
        f'--node-rank=$GPUYARD_NODE_RANK --master-addr={address} --master-port={port}"',
    ]
    if job.checkpoint:
        result += [
            f"export GPUYARD_CHECKPOINT={shell.word(f'{job.checkpoint.signal}:{job.checkpoint.before_s}')}",
            # Other nodes write the same file meanwhile.
            '_new="$GPUYARD_OUTPUT/.worker-$GPUYARD_JOB_ID-${GPUYARD_ARRAY_INDEX:-}-$GPUYARD_NODE_RANK"',
            f'printf %s {source("checkpoint_worker.py")} > "$_new" && mv -f "$_new" {_WORKER} || exit',
        ]
    return result


def guarded_runner(job: Job) -> str:
    """Shell text for what a script puts before its own .py, once the lines of `torchrun` have run."""
    return f'"$_torchrun "{_WORKER}' if job.checkpoint else '"$_torchrun"'


def source(name: str) -> str:
    """A program of this package that runs in the user's image, as one shell word."""
    return shell.word(Path(__file__).with_name(name).read_text())


def size_flags(job: Job, layout: Layout) -> list[str]:
    """The flags for those sizes that the command does not name itself."""
    result = []
    for size, flags in layout.framework.flags.items():
        if size in layout.sizes and flag_value(job.command, *flags, abbreviated=layout.framework.serves) is None:
            result += [flags[0], str(layout.sizes[size])]
    return result


def _port(layout: Layout) -> str:
    return str(layout.port or '"$GPUYARD_PORT"')


def _program(job: Job, layout: Layout) -> list[str]:
    """Return the program as torchrun takes it (a script, -m MODULE or --no-python PROGRAM), and its arguments."""
    first, *rest = job.command
    if layout.name == "torchtitan" and first.endswith(".toml"):
        program = ["-m", "torchtitan.train", "--job.config_file", first, *rest]
    elif layout.name == "torchtitan" and first.startswith("--"):
        program = ["-m", "torchtitan.train", first, *rest]
    elif first in ("python", "python3") and rest and (rest[0] == "-m" or not rest[0].startswith("-")):
        program = rest
    elif first.startswith("-") or first.endswith(".py"):
        program = [first, *rest]
    else:
        program = ["--no-python", first, *rest]
    return [*program, *size_flags(job, layout)]


def _is_titan_recipe(job: Job) -> bool:
    module = flag_value(job.command, "--module") or ""
    return module.startswith("torchtitan_recipes") or flag_value(job.command, *_TITAN_RECIPE_FLAGS) is not None
