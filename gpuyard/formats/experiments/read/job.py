"""single_job_args and processing_job_args, with the config file's defaults in their gaps."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Document, Field

from gpuyard.client.backends import capabilities
from gpuyard.config import Settings
from gpuyard.config.settings import Cluster
from gpuyard.core import units
from gpuyard.core.run import Placement, Resources, Vm
from gpuyard.formats.experiments.read.keys import CodeFiles, either, unused
from gpuyard.formats.experiments.read.spec import Step

_SPELLINGS = {
    "gpu_type": ("gpu_type", "gpu_tpye"),
    "partition": ("partition", "queue"),
    "use_conda_venv": ("use_conda_venv", "use_conda_virtual_env"),
    "use_venv_venv": ("use_venv_venv", "use_venv_virtual_env"),
}
_FOR_VMS = ("use_tpus", "tpu_type", "extra_install_fname", "preemptible", "machine_type", "disk_gb", "image_family")
_KEYS = (
    *("job_name", "num_logical_cores", "num_gpus", "memory_per_job", "memory_per_cpu", "time_per_job", "env_name"),
    *("modules_to_load", "log_file", "err_file", "extra_cmd_line_input", "include_nodes", "exclude_nodes"),
    *("account", "qos", "time_between_launch", "gpu_prefix", *_FOR_VMS),
    *(spelling for spellings in _SPELLINGS.values() for spelling in spellings),
)
_OURS = ("exp_dir", "config", "seed")
# Beyond a week, 12:00:00 and its like are far more often meant as hours.
_MOST_ROUND_DAYS = 7


def days_hours_minutes(text: str) -> int:
    """Return seconds. Slurm reads the same three numbers as hours, minutes and seconds, and people do too."""
    if re.fullmatch(r"([0-9.]+ ?[dhms] ?)+", text.strip().lower()):
        return units.seconds(text)
    found = re.fullmatch(r"([0-9]{1,4}):([0-9]{1,4}):([0-9]{1,6})", text.strip())
    days, hours, minutes = counts = tuple(map(int, found.groups())) if found else (0, 0, 0)
    if not any(counts):
        raise GpuyardError(
            f'found "{text}". Write days:hours:minutes, above zero, or units: 00:05:30 and 5h30m are the same.'
        )
    if hours > 23 or (days > _MOST_ROUND_DAYS and not hours and not minutes):
        ours, slurms = _spelled(counts, ("day", "hour", "minute")), _spelled(counts, ("hour", "minute", "second"))
        raise GpuyardError(
            f'found "{text}", which is days:hours:minutes here, but looks like hours:minutes:seconds. '
            f"Write {ours}, or {slurms}."
        )
    return ((days * 24 + hours) * 60 + minutes) * 60


def _spelled(counts: Sequence[int], names: Sequence[str]) -> str:
    parts = [(count, name) for count, name in zip(counts, names, strict=True) if count]
    words = " ".join(f"{count} {name}{'s' * (count != 1)}" for count, name in parts)
    return "".join(f"{count}{name[0]}" for count, name in parts) + f" for {words}"


def _mebibytes(text: str) -> int:
    if re.fullmatch(r"[0-9]{1,2}(\.[0-9]+)?", number := text.strip()) and float(number):
        raise GpuyardError(
            f'"{number}" has no unit, so it would be {number} MiB, where {number} GiB is likelier. '
            f"Write {number}G, or {number}M."
        )
    return units.mebibytes(text)


class JobReader:
    def __init__(self, settings: Settings, backend: str, files: CodeFiles, root: Field) -> None:
        self._settings, self._backend, self._files = settings, backend, files
        declared = capabilities(backend)
        self._has, table = declared.has, declared.config_table or backend
        section = getattr(settings, table) if declared.config_table else Cluster()
        self._cluster = section if declared.is_batch else None
        document = Document.of({table: {"default_job_arguments": dict(section.job_defaults)}}, str(settings.path))
        # One list, so that the faults of both files come at once.
        document.errors = root.document.errors
        self._defaults = Field(document, root.on_warning)[table]["default_job_arguments"]
        self._defaults.expect(_KEYS)

    def step(self, script: Field, block: Field, *arguments: Field, environment_of: Field | None = None) -> Step:
        """Read one script and its job. A block that names no environment takes that of `environment_of`."""
        block.expect(_KEYS)

        def key(name: str) -> Field:
            return _first(name, block, self._defaults)

        unused(key("time_between_launch"), "the trials are one array, which the scheduler starts")
        resources = _resources(key, block)
        if self._has("options.qsub"):
            resources = replace(resources, gpu_resource=key("gpu_prefix").text())
        else:
            unused(key("gpu_prefix"), f"it is for Grid Engine, and the backend is {self._backend}")
        path = self._files.path(script)
        if path and not path.lower().endswith((".py", ".sh")):
            script.refuse("Give a script whose name ends in .py or .sh.")
        conda, venv = self._environment(block, *filter(None, [environment_of]), self._defaults)
        partitions = key("partition").words() or (self._cluster.partitions if self._cluster else ())
        return Step(
            path,
            _arguments(self._defaults["extra_cmd_line_input"], block["extra_cmd_line_input"], *arguments),
            key("job_name").text(),
            resources,
            Placement(
                ",".join(partitions) or None,
                key("account").text(),
                key("qos").text(),
                nodes=tuple(key("include_nodes").words()),
                exclude=tuple(key("exclude_nodes").words()),
            ),
            self._vm(key),
            tuple(module for words in key("modules_to_load").words() for module in words.split()),
            conda,
            venv,
            _file_name(key("log_file"), ".txt"),
            _file_name(key("err_file"), ".err"),
        )

    def _environment(self, *blocks: Field) -> tuple[str | None, str | None]:
        name_field = _first("env_name", *blocks)
        wants_conda, wants_venv = self._settings.use_conda, self._settings.use_venv
        asked_by = None
        for block in reversed(blocks):
            fields = _first("use_conda_venv", block), _first("use_venv_venv", block)
            conda, venv = (field.flag() for field in fields)
            if conda and venv:
                fields[1].error("is true, and so is use_conda_venv. Keep one.")
            if conda or venv:
                wants_conda, wants_venv, asked_by = bool(conda), bool(venv), fields[bool(venv)]
            else:
                wants_conda, wants_venv = wants_conda and conda is None, wants_venv and venv is None
        if self._has("vm.spot"):
            unused(name_field, "a new VM has no such environment. Install what it needs with extra_install_fname")
            return None, None
        if not (wants_conda or wants_venv):
            unused(name_field, "neither use_conda_venv nor use_venv_venv is true")
            return None, None
        name = name_field.text() or (self._settings.env_name if self._cluster or asked_by else None)
        if asked_by and not name:
            asked_by.error("is true, but there is no env_name. Add it.")
        return (None, name) if wants_venv else (name, None)

    def _vm(self, key: Callable[[str], Field]) -> Vm:
        if not self._has("vm.spot"):
            for field in map(key, _FOR_VMS):
                if field.value is not False:
                    unused(field, f"it is for Compute Engine, and the backend is {self._backend}")
            return Vm()
        if not (tpus := key("use_tpus").flag()):
            unused(key("tpu_type"), "use_tpus is not true")
        install = key("extra_install_fname")
        return Vm(
            spot=key("preemptible").flag() is not False,
            machine_type=key("machine_type").text(),
            tpu=(key("tpu_type").text() or "v5litepod-8") if tpus else None,
            disk_gb=key("disk_gb").integer(least=10),
            image_family=key("image_family").text(),
            install=self._files.path(install) if install.given else None,
        )


def _first(name: str, *blocks: Field) -> Field:
    fields = [either(*(block[each] for each in _SPELLINGS.get(name, (name,)))) for block in blocks]
    return next((field for field in fields if field.given), fields[0])


def _resources(key: Callable[[str], Field], block: Field) -> Resources:
    cpus, gpus = key("num_logical_cores").integer(least=1), key("num_gpus").integer(least=0) or 0
    whole, each = key("memory_per_job").read(_mebibytes), key("memory_per_cpu").read(_mebibytes)
    if block["memory_per_job"].given:
        unused(block["memory_per_cpu"], "memory_per_job is given too")
    elif block["memory_per_cpu"].given:
        whole = None
    if not gpus:
        unused(_first("gpu_type", block), "num_gpus is 0")
    return Resources(
        gpus_per_node=gpus,
        gpu_type=key("gpu_type").text() or None if gpus else None,
        cpus_per_task=cpus,
        memory_mib=whole or (each and each * (cpus or 1)),
        time_limit_s=key("time_per_job").read(days_hours_minutes),
    )


def _arguments(*blocks: Field) -> dict[str, str | None]:
    arguments = {}
    for name, field in (entry for block in blocks for entry in block.entries().items()):
        if name in _OURS:
            field.error(f"each job gets a -{name} of its own. Remove this one.")
        elif not re.fullmatch(r"[^\s\0]+", name):
            field.error("cannot name an option. Write one word.")
        # A script that was written for mle-toolbox expects Python's spelling.
        arguments[name] = str(field.value) if isinstance(field.value, bool) else field.text()
    return arguments


def _file_name(field: Field, suffix: str) -> str | None:
    name = field.text()
    if name and ("/" in name or not name.isprintable() or len(name.encode()) > 200):
        field.refuse("Write a short name without a folder. The file goes in each trial's own.")
    return name + suffix if name else None
