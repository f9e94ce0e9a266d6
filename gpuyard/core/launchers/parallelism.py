"""A framework's parallel sizes, from wherever the user wrote them, and whether they fit the GPUs. Pure."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field

from gpuyard.core.run import Job
from gpuyard.frozen import frozen


@frozen
class Framework:
    # The flags of each size. Ours is the first.
    flags: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # The variable of each size, by the names that madengine's scripts read.
    variables: Mapping[str, str] = field(default_factory=dict)
    # Where its server listens unless it is told otherwise. None for one that trains.
    usual_port: int | None = None

    @property
    def serves(self) -> bool:
        return self.usual_port is not None


def _variables(prefix: str, *sizes: str) -> dict[str, str]:
    return {size: f"{prefix}_{size.upper()}_PARALLEL_SIZE" for size in sizes}


FRAMEWORKS = {
    "torchrun": Framework(),
    "deepspeed": Framework(),
    "megatron": Framework(
        {
            "tensor": ("--tensor-model-parallel-size",),
            "pipeline": ("--pipeline-model-parallel-size",),
            "context": ("--context-parallel-size",),
        },
        {
            "tensor": "TENSOR_MODEL_PARALLEL_SIZE",
            "pipeline": "PIPELINE_MODEL_PARALLEL_SIZE",
            "context": "CONTEXT_PARALLEL_SIZE",
        },
    ),
    "torchtitan": Framework(
        {
            **{size: (f"--parallelism.{size}_parallel_degree",) for size in ("tensor", "pipeline", "context")},
            **{size: (f"--parallelism.data_parallel_{size}_degree",) for size in ("replicate", "shard")},
        },
        _variables("TORCHTITAN", "tensor", "pipeline", "context"),
    ),
    "vllm": Framework(
        {
            "tensor": ("--tensor-parallel-size", "-tp"),
            "pipeline": ("--pipeline-parallel-size", "-pp"),
            "context": ("--prefill-context-parallel-size", "-pcp"),
            "data": ("--data-parallel-size", "-dp"),
        },
        _variables("VLLM", "tensor", "pipeline"),
        usual_port=8000,
    ),
    "sglang": Framework(
        {
            "tensor": ("--tp-size", "--tensor-parallel-size"),
            "pipeline": ("--pp-size", "--pipeline-parallel-size"),
            "data": ("--dp-size", "--data-parallel-size"),
        },
        _variables("SGLANG", "tensor", "pipeline"),
        usual_port=30000,
    ),
}
ALIASES = {"megatron-lm": "megatron"}
_SHAPES = ("tensor", "pipeline", "context")


@frozen
class Layout:
    name: str
    nodes: int
    # On each node.
    processes: int
    # Those that were given or that follow from them. The rest are left to the program and its own files.
    sizes: Mapping[str, int]
    port: int | None
    serve_port: int | None
    # Whether each node serves a whole copy of the model, and so needs no other.
    replicas: bool
    faults: tuple[str, ...]

    @property
    def framework(self) -> Framework:
        return FRAMEWORKS[self.name]

    @property
    def world(self) -> int:
        return self.nodes * self.processes


def flag_value(command: Sequence[str], *flags: str, abbreviated: bool = False) -> str | None:
    """Return the value that the last of these flags has, "" if it has none, or None if there is no such flag."""
    wanted = [flag.replace("_", "-") for flag in flags]
    value = None
    for word, following in zip(command, [*command[1:], ""], strict=False):
        name, equals, attached = word.partition("=")
        name = name.replace("_", "-")
        if name in wanted or (abbreviated and len(name) > 3 and any(flag.startswith(name) for flag in wanted)):
            value = attached if equals else following
    return value


def lay_out(job: Job, *, for_script: bool = False) -> Layout:
    """`for_script` chooses the defaults that madengine's scripts count on, which turn sizes into flags themselves."""
    name = ALIASES.get(job.launcher, job.launcher)
    framework, nodes, gpus = FRAMEWORKS[name], max(job.resources.nodes, 1), job.resources.gpus_per_node
    # The servers' parsers take abbreviations, but a script's --data is a flag of its own.
    given = _Given(job, framework, abbreviated=framework.serves and not for_script)
    processes = given.number("processes per node", job.parallel.processes, "NPROC_PER_NODE") or max(gpus, 1)
    port = given.number("rendezvous port", job.parallel.port, "MASTER_PORT", most=65535)
    serve_port = None
    if framework.serves:
        serve_port = given.number("server's port", job.parallel.serve_port, flags=("--port",), most=65535)
    sizes = given.sizes()
    faults = [*given.faults, *_misplaced(job, name)]
    if 0 < gpus < processes:
        faults.append(
            f"{processes} processes per node were asked for, but each node gets {_count(gpus, 'GPU')}. "
            f"Ask for {processes} GPUs, or for at most {_count(gpus, 'process')}."
        )
    if not faults:
        faults += _contradicted(job, nodes, processes)
    # A server's own file may hold sizes, which a default of ours would override.
    in_file = framework.serves and not for_script and flag_value(job.command, "--config") is not None
    # With this flag SGLang divides the tensor group, and takes no further GPUs.
    if name == "sglang" and flag_value(job.command, "--enable-dp-attention") is not None:
        sizes.pop("data", None)
    asked = dict(sizes)
    if for_script or (framework.serves and not in_file):
        sizes = _with_defaults(framework, sizes, nodes, processes, for_script)
    replicas = framework.serves and nodes > 1 and not in_file and math.prod(sizes.values()) <= processes
    if not faults:
        unit = "GPU" if processes == gpus else "process"
        faults += _misfits(framework, sizes, asked, nodes, processes, unit)
    if serve_port and serve_port == port and nodes > 1 and not replicas:
        faults.append(f"Port {port} is given both for the server and for its nodes to meet. Change one.")
    return Layout(name, nodes, processes, sizes, port, serve_port, replicas, tuple(faults))


class _Given:
    """Reads numbers that may each be written in an option, a variable and the command, and notes what is wrong."""

    def __init__(self, job: Job, framework: Framework, abbreviated: bool) -> None:
        self._job, self._framework, self._abbreviated = job, framework, abbreviated
        self.faults: list[str] = []

    def sizes(self) -> dict[str, int]:
        found = {}
        for size, flags in self._framework.flags.items():
            # TorchTitan's way to say "what is left".
            if size == "shard" and flag_value(self._job.command, *flags) == "-1":
                continue
            option = getattr(self._job.parallel, size) if size in _SHAPES else None
            if value := self.number(f"{size} parallel size", option, self._framework.variables.get(size, ""), flags):
                found[size] = value
        return found

    def number(
        self, what: str, option: int | None, variable: str = "", flags: Sequence[str] = (), most: int = 1_000_000
    ) -> int | None:
        written = flag_value(self._job.command, *flags, abbreviated=self._abbreviated)
        places = {
            "in the job's settings": None if option is None else str(option),
            f"in {variable}": self._job.environment.get(variable) or None,
            f"in the command's {'/'.join(flags)}": written,
        }
        numbers = {}
        for place, text in places.items():
            if text is None:
                continue
            if re.fullmatch(r"[0-9]{1,9}", text.strip()) and 1 <= int(text) <= most:
                numbers[place] = int(text)
            else:
                self.faults.append(f"Found {text!r} as the {what} {place}. Give a whole number from 1 to {most}.")
        if len(set(numbers.values())) > 1:
            found = " and ".join(f"{number} {place}" for place, number in numbers.items())
            self.faults.append(f"Two values are given for the {what}: {found}. Keep one.")
        return next(iter(numbers.values()), None)


def _misplaced(job: Job, name: str) -> Iterator[str]:
    for size in _SHAPES:
        if getattr(job.parallel, size) is not None and size not in FRAMEWORKS[name].flags:
            others = ", ".join(other for other, framework in FRAMEWORKS.items() if size in framework.flags)
            yield f"The launcher {name} has no {size} parallel size. Leave it out, or choose from: {others}."
    if job.parallel.serve_port is not None and not FRAMEWORKS[name].serves:
        yield f"The launcher {name} starts no server. Leave the server's port out, or choose vllm or sglang."


def _contradicted(job: Job, nodes: int, processes: int) -> Iterator[str]:
    for variable, true in (("NNODES", nodes), ("WORLD_SIZE", nodes * processes)):
        if (text := job.environment.get(variable)) and text.strip() != str(true):
            yield (
                f"{variable} is {text!r}, but {_count(nodes, 'node')} with {_count(processes, 'process')} each make "
                f"it {true}. Remove the variable: it is set for you."
            )


def _with_defaults(
    framework: Framework, given: Mapping[str, int], nodes: int, processes: int, for_script: bool
) -> dict[str, int]:
    """Tensor parallelism inside a node and a pipeline across nodes, as far as the given sizes leave room."""
    sizes = dict(given)
    if not framework.variables:
        return sizes
    # A serving script runs a replica on each node, unless its sizes need more.
    spans = math.prod(given.values()) > processes or (given.get("pipeline", 1) > 1 and "tensor" not in given)
    own_node = framework.serves and for_script and not spans
    total = processes if own_node else nodes * processes

    def left() -> int:
        return max(total // math.prod(sizes.values()), 1)

    if "tensor" not in sizes:
        sizes["tensor"] = left() if framework.serves and "pipeline" in sizes else math.gcd(processes, left())
    if "pipeline" not in sizes and framework.serves:
        sizes["pipeline"] = 1 if own_node or nodes == 1 else left()
    sizes.setdefault("pipeline", math.gcd(nodes, left()))
    return {**dict.fromkeys(framework.variables, 1), **sizes}


def _misfits(
    framework: Framework, sizes: Mapping[str, int], asked: Mapping[str, int], nodes: int, processes: int, unit: str
) -> Iterator[str]:
    needed, world = math.prod(sizes.values()), nodes * processes
    if framework.serves:
        fitting = sorted({*range(1, processes + 1), *range(nodes, world + 1, nodes)})
        rule = f"The product has to be at most {processes}"
        if nodes > 1:
            rule += f" for a replica on each node, or a multiple of {nodes} up to {world} for one server on all"
    elif "shard" in sizes and len(sizes) == len(framework.flags):
        fitting, rule = [world], f"The product has to be {world}"
    else:
        fitting = [count for count in range(1, math.isqrt(world) + 1) if world % count == 0]
        fitting = sorted({*fitting, *(world // count for count in fitting)})
        rule = f"The product has to divide {world}: {', '.join(map(str, fitting))}"
    if needed not in fitting:
        product = " x ".join(f"{size} {value}" for size, value in sizes.items() if value > 1 or size in asked)
        yield (
            f"The parallel sizes ({product}) need {_count(needed, unit)}, but the job has {world} "
            f"({_count(nodes, 'node')} x {processes}). {rule}. "
            f"For example, tensor {processes} with pipeline {nodes} fits."
        )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}{'es' if noun.endswith('s') else 's'}"
