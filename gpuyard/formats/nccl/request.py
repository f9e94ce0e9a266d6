"""What a user asks for, through the command's options or the playbook's variables. Pure."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.backends import Needs
from gpuyard.core.run import Mount, Placement
from gpuyard.formats.nccl.run.fabrics import FABRICS

# Kubernetes lacks the first. Two of its pods may share a node, and would then pass without having used the fabric.
NEEDS = Needs("a collective test", ("work_folder", "lists_nodes", "resources.tasks_per_node", "files"))
COLLECTIVES = (
    "all_reduce",
    "all_gather",
    "reduce_scatter",
    "broadcast",
    "reduce",
    "alltoall",
    "sendrecv",
    "gather",
    "scatter",
    "hypercube",
)
PROGRAMS = ("auto", "nccl-tests", "torch")
# nccl-tests takes a misspelt one of these for its default.
OPS = ("sum", "prod", "min", "max", "avg", "mulsum", "all")
DATATYPES = (
    *("int8", "uint8", "int32", "uint32", "int64", "uint64"),
    *("half", "float", "double", "bfloat16", "f8e4m3", "f8e5m2", "all"),
)
_CHOICES = {"collective": COLLECTIVES, "program": PROGRAMS, "fabric": FABRICS, "op": OPS, "datatype": DATATYPES}

_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,9})?) *(?:([KMG])i?)?B?", re.IGNORECASE)
_AT_LEAST = {
    "nodes": 1,
    "gpus_per_node": 0,
    "tasks_per_node": 1,
    "cpus": 1,
    "factor": 2,
    "gpus_per_task": 1,
    "warmup_iters": 0,
    "iters": 1,
    "check": 0,
    "root": 0,
}

# Turns a field's name into what the user typed.
Spelling = Callable[[str], str]


def as_option(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Setting:
    """Where a job runs, which a build and a test have in common."""

    image: str | None = None
    runtime: str | None = None
    stage_image: bool = False
    placement: Placement = field(default_factory=Placement)
    gpus_per_node: int | None = None
    cpus: int | None = None
    memory_mib: int | None = None
    time_limit_s: int | None = None
    queue_time_s: int | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    mount: tuple[Mount, ...] = ()
    sbatch: tuple[str, ...] = ()
    spell: Spelling = as_option

    def validate(self) -> None:
        if problems := list(self._problems()):
            raise GpuyardError("\n".join(problems))

    def _problems(self) -> Iterator[str]:
        for name, least in _AT_LEAST.items():
            if (value := getattr(self, name, None)) is not None and value < least:
                yield f"{self.spell(name)}: found {value}, but it must be at least {least}."
        for name in ("runtime", "stage_image", "mount"):
            if getattr(self, name) and not self.image:
                yield f"{self.spell(name)} is about a container. Name one with {self.spell('image')}."


@dataclass(frozen=True)
class BuildRequest(Setting):
    # A git URL or folder with a tag, else a folder as it is. Folders are the target's.
    source: str = ""
    tag: str | None = None
    make_option: tuple[str, ...] = ()

    def _problems(self) -> Iterator[str]:
        yield from super()._problems()
        if not self.source.strip():
            yield f"{self.spell('source')} is empty. Give the git URL or the folder of nccl-tests."
        if re.match(r"\w+://[^/]*:[^/]*@|https?://[^/]*@", self.source):
            yield f"{self.spell('source')}: the URL holds a credential. Use git's credential helper or an SSH key."
        elif not self.tag and re.match(r"[^/]+:", self.source):
            yield f"{self.spell('source')} is a git URL, so name the tag, branch or commit with {self.spell('tag')}."
        if self.tag is not None and not re.fullmatch(r"\w[\w./+@-]*", self.tag):
            yield f'{self.spell("tag")}: "{self.tag}" is no tag, branch or commit.'


@dataclass(frozen=True)
class Request(Setting):
    collective: str | None = None
    program: str = "auto"
    binary: str | None = None
    python: str = "python3"
    nodes: int | None = None
    tasks_per_node: int | None = None
    # None asks for it wherever a backend has it.
    exclusive: bool | None = None
    fabric: str = "auto"

    # None is what suits the device.
    min_bytes: str | None = None
    max_bytes: str | None = None
    factor: int = 2
    # None is one, except that on a single machine one task of nccl-tests gets all.
    gpus_per_task: int | None = None
    warmup_iters: int = 5
    iters: int = 20
    check: int = 1
    op: str | None = None
    datatype: str | None = None
    root: int | None = None
    test_option: tuple[str, ...] = ()

    mpi: str | None = None
    cpu_bind: str | None = None
    export: str | None = None
    srun: tuple[str, ...] = ()

    find_bad_node: bool = False
    # The percentage by which a pair may fall behind the best one.
    tolerance: float | None = None
    drain: bool = False

    @property
    def operation(self) -> str:
        return self.collective or self._named_by_binary() or COLLECTIVES[0]

    def sizes(self, on_gpus: bool) -> tuple[int, int]:
        """The smallest and the largest message in bytes. One that is not given makes way for one that is."""
        low, high = (1 << 20, 8 << 30) if on_gpus else (1 << 10, 16 << 20)
        smallest, largest = (_bytes(text) if text else None for text in (self.min_bytes, self.max_bytes))
        return smallest or min(low, largest or low), largest or max(high, smallest or high)

    def _named_by_binary(self) -> str | None:
        name = PurePosixPath(self.binary or "").name
        return next((collective for collective in COLLECTIVES if name.startswith(f"{collective}_perf")), None)

    def _problems(self) -> Iterator[str]:
        yield from super()._problems()
        spell = self.spell
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                yield f'{spell(name)}: found "{getattr(self, name)}". Choose one of {", ".join(choices)}.'
        sizes = {name: _bytes(text) for name in ("min_bytes", "max_bytes") if (text := getattr(self, name)) is not None}
        for name in (name for name, size in sizes.items() if not size):
            yield f'{spell(name)}: "{getattr(self, name)}" is no size above 0. Write it like 8, 64K, 1M or 8G.'
        if 0 < sizes.get("max_bytes", 0) < sizes.get("min_bytes", 0):
            yield f"{spell('min_bytes')} ({self.min_bytes}) is above {spell('max_bytes')} ({self.max_bytes})."
        if self.binary and self.program == "torch":
            yield f"{spell('binary')} names a program of nccl-tests, but {spell('program')} is torch. Drop one."
        if self._named_by_binary() not in (None, self.operation):
            yield f"{spell('binary')} is the test of {self._named_by_binary()}, but {self.collective} was asked for."
        if self.find_bad_node and self.tolerance is not None and not 0 < self.tolerance < 100:
            yield f"{spell('tolerance')}: found {self.tolerance:g}. Give a percentage between 0 and 100."
        if self.drain and not self.find_bad_node:
            yield f"{spell('drain')} drains what {spell('find_bad_node')} finds. Give both."
        if self.find_bad_node and self.nodes is not None:
            yield f"{spell('find_bad_node')} tests pairs. Drop {spell('nodes')}; {spell('nodelist')} says among which."
        elif self.nodes is not None and self.nodes < len(self.placement.nodes):
            yield f"{spell('nodelist')} has {len(self.placement.nodes)} nodes, but {spell('nodes')} is {self.nodes}."
        if self.gpus_per_node == 0 and (self.binary or self.program == "nccl-tests"):
            yield f"nccl-tests needs GPUs, but {spell('gpus_per_node')} is 0. Test CPUs with {spell('program')} torch."
        if self.export and self.export.upper().partition(",")[0] != "ALL":
            yield f"{spell('export')} has to start with ALL, or tasks lose their ranks. {spell('env')} sets a variable."
        if self.tasks_per_node and self.gpus_per_node != 0:
            yield f"{spell('tasks_per_node')} is for {spell('gpus_per_node')} 0. With GPUs, their number decides it."


def words(texts: Iterable[str], name: str) -> tuple[str, ...]:
    """Split options as a shell would, so that "-t 2" is two words, but expand nothing."""
    try:
        return tuple(word for text in texts for word in shlex.split(text))
    except ValueError as error:
        raise GpuyardError(f"{name}: {str(error).lower()}. Quote as for a shell.") from error


def _bytes(text: str) -> int:
    """Parse a size in nccl-tests' units, which are powers of 1024. Return 0 for what is no size."""
    match = _SIZE.fullmatch(text.strip())
    return int(float(match[1]) * 1024 ** " KMG".index((match[2] or " ").upper())) if match else 0
