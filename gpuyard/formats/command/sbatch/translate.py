"""From sbatch's options to gpuyard's. Pure."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import Any, cast

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import hostlist

from gpuyard.core import units
from gpuyard.formats.command.options import Options
from gpuyard.formats.command.sbatch.syntax import Option
from gpuyard.formats.command.values import is_all_memory, parse_gpus, parse_indices, parse_memory, parse_time_limit
from gpuyard.log import logger


class Use(Enum):
    """Who starts the tasks, and so needs to know how many there are."""

    # The script does, from Slurm's batch step.
    BATCH_STEP = auto()
    # gpuyard does, on Slurm.
    SLURM = auto()
    OTHER_BACKEND = auto()


# Each of gpuyard's options, with sbatch's for the same thing.
_RIVALS = {
    "name": ("job-name",),
    "nodes": ("nodes",),
    "tasks_per_node": ("ntasks-per-node",),
    "gpus": ("gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket"),
    "cpus": ("cpus-per-task", "cpus-per-gpu"),
    "memory": ("mem", "mem-per-cpu", "mem-per-gpu"),
    "time": ("time",),
    "exclusive": ("exclusive", "oversubscribe"),
    "partition": ("partition",),
    "account": ("account",),
    "qos": ("qos",),
    "constraints": ("constraint",),
    "nodelist": ("nodelist", "nodefile"),
    "exclude": ("exclude",),
    "workdir": ("chdir",),
    "array": ("array",),
    "clusters": ("clusters",),
}
_OURS_FOR = {name: ours for ours, names in _RIVALS.items() for name in names}
_REFUSED = {
    "wait": "Leave it out, and give --wait to gpuyard.",
    "wrap": "Leave it out, and give sh -c '...' as the command.",
    "test-only": "Leave it out, and give --dry-run to gpuyard.",
    **dict.fromkeys(["help", "usage", "version"], "sbatch would queue nothing. Leave it out."),
    **dict.fromkeys(["container", "container-image"], "Leave it out, and give --image to gpuyard, or it to srun."),
}
# They change only what sbatch itself prints or reads.
_NO_MATTER = ("parsable", "quiet", "verbose", "ignore-pbs")
_LOG_FILES = ("output", "error", "open-mode")
_COUNT = "0*[1-9][0-9]{0,5}"
_GPU_GRES = re.compile(r"(?:gres[:/])?gpu(?::([^:]*[^0-9:][^:]*))?(?::([0-9]{1,6}))?")


def with_sbatch_options(options: Options, flags: Sequence[Option], lines: Sequence[Option], use: Use) -> Options:
    """`options` and `flags` come from the command line, and win over a script's `lines`. Raises all faults at once."""
    translation = _Translation(options, use)
    translation.choose(flags, lines)
    translation.take()
    if use != Use.BATCH_STEP and (files := [each for each in lines if each.name in _LOG_FILES]):
        for each in files:
            translation.left.pop(each.name, None)
        logger.warning(f"{files[0].place}: {' '.join(map(str, files))} writes no file here. See: gpuyard logs")
    return translation.finish()


def _ours_for(option: Option) -> str | None:
    """Return gpuyard's option for the same thing, if it has one."""
    if option.name == "gres" and any(map(_GPU_GRES.fullmatch, (option.value or "").split(","))):
        return "gpus"
    return _OURS_FOR.get(option.name)


class _Translation:
    def __init__(self, options: Options, use: Use) -> None:
        self._use = use
        self._ours: dict[str, Any] = {
            key: value for key, value in options.items() if value is not False and value not in (None, "", (), [])
        }
        # The options that have no counterpart yet. Of two with one name the later counts.
        self.left: dict[str, Option] = {}
        self._faults: list[str] = []

    def choose(self, flags: Sequence[Option], lines: Sequence[Option]) -> None:
        for each in flags:
            if (ours := _ours_for(each)) in self._ours:
                self._faults.append(each.fault(f"gpuyard's own option for {ours} is given too. Keep one."))
        decided = {*self._ours, *map(_ours_for, flags)} - {None}
        for each in lines:
            if each.name == "gres" and "gpus" in decided:
                others = [part for part in (each.value or "").split(",") if not _GPU_GRES.fullmatch(part)]
                self.left.pop("gres", None)
                self.left |= {"gres": Option("gres", ",".join(others), each.place)} if others else {}
            elif each.name == "gpus-per-node" and "gpus" in self._ours and self._use == Use.BATCH_STEP:
                # The script may read SLURM_GPUS_PER_NODE, which only this option sets.
                kind, count = parse_gpus(str(self._ours["gpus"]))
                self.left |= {each.name: Option(each.name, f"{kind}:{count}" if kind else str(count))} if count else {}
            elif _OURS_FOR.get(each.name) not in decided:
                self.left[each.name] = each
        for each in flags:
            self.left.pop({"requeue": "no-requeue", "no-requeue": "requeue"}.get(each.name, ""), None)
            self.left[each.name] = each

    def take(self) -> None:
        for name in _NO_MATTER:
            self.left.pop(name, None)
        for name in ("job-name", "partition", "account", "qos", "clusters"):
            self._move(name, str)
        self._move("constraint", lambda text: [text])
        self._move("array", self._array)
        self._move("time", self._time)
        # A script that has served under sbatch is taken at its word.
        is_typed = "mem" in self.left and not self.left["mem"].place
        self._move("mem", parse_memory if is_typed else self._memory)
        self._move("cpus-per-task", self._count)
        for name in ("nodelist", "exclude"):
            # With a slash it is a file on the cluster.
            if "/" not in self._value(name):
                self._move(name, hostlist.expand)
        if "exclusive" in self.left and not self._value("exclusive"):
            self._move("exclusive", lambda _: True)
        self._take_shape()
        self._take_gres()
        if self._use == Use.BATCH_STEP:
            self._note_gpus()
        else:
            self._move("chdir", str)
            self._spread()
        if self._use == Use.OTHER_BACKEND:
            self._multiply()
            self._take_export()

    def finish(self) -> Options:
        for name, each in self.left.items():
            if name in _REFUSED:
                self._faults.append(each.fault(_REFUSED[name]))
            elif name == "dependency" and "singleton" in (each.value or ""):
                self._faults.append(each.fault("It would have no effect, as each run has a name of its own in Slurm."))
            elif self._use == Use.OTHER_BACKEND:
                self._faults.append(each.fault("Only Slurm can honour this. Leave it out, or use --backend slurm."))
        if self._faults:
            raise GpuyardError("\n".join(self._faults))
        if self.left:
            self._ours["sbatch"] = [*map(str, self.left.values()), *self._ours.get("sbatch", ())]
        return cast(Options, self._ours)

    def _take_shape(self) -> None:
        """A script gets its nodes and tasks in its own words, since sbatch derives what is not said."""
        for name in ("nodes", "ntasks-per-node"):
            if self._use != Use.BATCH_STEP:
                self._move(name, self._count)
            elif re.fullmatch(_COUNT, self._value(name)):
                self._ours[_OURS_FOR[name]] = int(self._value(name))
            elif _OURS_FOR[name] in self._ours:
                self.left[name] = Option(name, str(self._ours[_OURS_FOR[name]]))

    def _take_gres(self) -> None:
        parts = self._value("gres").split(",") if "gres" in self.left else []
        gpus = [found for found in map(_GPU_GRES.fullmatch, parts) if found]
        if len(gpus) == 1:
            self._ours["gpus"] = ":".join(filter(None, [gpus[0][1], gpus[0][2] or "1"]))
            if len(parts) == 1:
                del self.left["gres"]
        elif parts and not gpus and "gpus" in self._ours and "gpus-per-node" not in self.left:
            # Of two --gres only the later counts, so that has to name the GPUs too.
            kind, count = parse_gpus(str(self._ours["gpus"]))
            own = [":".join(filter(None, ["gpu", kind, str(count)]))] if count else []
            self.left["gres"] = Option("gres", ",".join([*own, *parts]), self.left["gres"].place)
        if "gpus-per-node" in self.left and "," not in self._value("gpus-per-node"):
            kept = self.left["gpus-per-node"]
            self._move("gpus-per-node", lambda text: self._gpus(text, 1, 1))
            self.left |= {kept.name: kept} if self._use == Use.BATCH_STEP else {}

    def _note_gpus(self) -> None:
        """Slurm spreads these, but each node gets at least one, so the job's check of its GPUs applies."""
        for name in ("gpus", "gpus-per-task", "gpus-per-socket"):
            if re.search(f"(^|:){_COUNT}$", self._value(name)):
                self._ours.setdefault("gpus", 1)

    def _spread(self) -> None:
        """Turn totals into what each node gets."""
        nodes = self._ours.get("nodes") or len(self._ours.get("nodelist", ()))
        if each := self.left.pop("ntasks", None):
            with self._blaming(each):
                total, on_each = self._count(each.value or ""), self._ours.get("tasks_per_node")
                nodes = nodes or max(total // (on_each or total), 1)
                if total != nodes * (on_each or total // nodes):
                    raise GpuyardError("Every node has to get as many. Give --nodes and --tasks-per-node instead.")
                self._ours |= {"nodes": nodes, "tasks_per_node": total // nodes}
        self._move("gpus", lambda text: self._gpus(text, 1, nodes or 1))
        self._move("gpus-per-task", lambda text: self._gpus(text, self._ours.get("tasks_per_node", 1), 1))

    def _multiply(self) -> None:
        """Work out what Slurm would."""
        tasks, gpus = self._ours.get("tasks_per_node", 1), parse_gpus(str(self._ours.get("gpus", 0)))[1]
        if gpus:
            self._move("cpus-per-gpu", lambda text: -(-self._count(text) * gpus // tasks))
            self._move("mem-per-gpu", lambda text: units.mebibytes(text) * gpus)
        self._move("mem-per-cpu", lambda text: units.mebibytes(text) * self._ours.get("cpus", 1) * tasks)

    def _take_export(self) -> None:
        parts = [part.partition("=") for part in self._value("export").split(",") if part.upper() != "ALL"]
        if all(equals for _, equals, _ in parts):
            self._ours["env"] = {name: value for name, _, value in parts} | dict(self._ours.get("env", {}))
            del self.left["export"]

    def _value(self, name: str) -> str:
        return (self.left[name].value or "") if name in self.left else ""

    def _move(self, name: str, read: Callable[[str], object]) -> None:
        if each := self.left.pop(name, None):
            with self._blaming(each):
                self._ours[_OURS_FOR[name]] = read(each.value or "")

    @contextlib.contextmanager
    def _blaming(self, option: Option) -> Iterator[None]:
        try:
            yield
        except GpuyardError as error:
            self._faults.append(option.fault(str(error)))

    @staticmethod
    def _count(text: str) -> int:
        if not re.fullmatch(_COUNT, text):
            raise GpuyardError("Give one whole number above zero.")
        return int(text)

    @staticmethod
    def _array(text: str) -> str:
        parse_indices(text)
        # For us a bare number is a count.
        return re.sub(r"^\s*([0-9]+)(?=\s*$|%)", r"\1-\1", text)

    @staticmethod
    def _time(text: str) -> str:
        parse_time_limit(text)
        return text

    @staticmethod
    def _memory(text: str) -> int:
        return 0 if is_all_memory(text) else units.mebibytes(text)

    @staticmethod
    def _gpus(text: str, times: int, nodes: int) -> str:
        kind, count = parse_gpus(text)
        if count * times % nodes:
            raise GpuyardError(f"Each of the {nodes} nodes has to get as many. Give --gpus-per-node instead.")
        return ":".join(filter(None, [kind, str(count * times // nodes)]))
