"""The keys of a context, and how each one's value is read. Pure."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Field
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents.document import Written

from gpuyard.core import units
from gpuyard.core.validate import CHECKPOINT_SIGNALS
from gpuyard.formats.models.context import k8s, slurm
from gpuyard.formats.models.context.settings import Script, ToolUse

Reader = Callable[[Field], Any]

LAUNCHERS = ("torchrun", "deepspeed", "megatron", "torchtitan", "vllm", "sglang")
SERVERS = ("vllm", "sglang")
_TARGETS = {"docker": "docker", "local": "docker", "slurm": "slurm", "k8s": "k8s", "kubernetes": "k8s"}
_HIGHEST_DEVICE = 65535


def plain(value: Any) -> Any:
    """Return what JSON can hold unchanged, without comments."""
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items() if not str(key).startswith("_")}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return str(value) if isinstance(value, Written) else value


def variable(field: Field) -> str | None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", str(field.place[-1])):
        field.error("cannot name a variable. Use letters, digits and underscores, and no digit first.")
    return field.text()


def _mount(field: Field) -> str | None:
    if not str(field.place[-1]).startswith("/"):
        field.error('is no absolute path. Write "/path/in/the/container": "/path/on/the/host".')
    return field.required().text()


def _mapping(field: Field) -> Any:
    return {key: plain(entry.value) for key, entry in field.entries().items()}


def _gpus(field: Field) -> int | None:
    return -1 if str(field.value).strip().lower() == "all" else field.integer(-1)


def _size(field: Field) -> int | None:
    return field.integer(1, 100_000)


def _port(field: Field) -> int | None:
    return field.integer(1, 65535)


def _vendor(field: Field) -> str | None:
    return field.choice(("AMD", "NVIDIA")) if field.value != "" else None


def _devices(field: Field) -> tuple[int, ...]:
    numbers: set[int] = set()
    for word in dict.fromkeys(field.words()):
        if word.lower() == "all":
            return ()
        match = re.fullmatch(r"([0-9]{1,5})(?: *- *([0-9]{1,5}))?", word)
        if not match or not int(match[1]) <= int(match[2] or match[1]) <= _HIGHEST_DEVICE:
            field.refuse(f'Write numbers up to {_HIGHEST_DEVICE} and rising ranges, such as "0,2-4".')
            return ()
        numbers.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return tuple(sorted(numbers))


def _texts(field: Field) -> tuple[str, ...]:
    return tuple(filter(None, (item.text() for item in field.items(lone=True))))


def _script(field: Field) -> Script:
    if isinstance(field.value, str):
        return Script(field.required().text() or "")
    field.expect(("path", "args"))
    return Script(field["path"].required().text() or "", field["args"].text() or "")


def _tool(field: Field) -> ToolUse:
    if isinstance(field.value, str):
        return ToolUse((field.required().stripped() or "").lower())
    field.expect(("name", "cmd", "env_vars"))
    values = {name: variable(entry) for name, entry in field["env_vars"].entries().items()}
    variables = {name: value for name, value in values.items() if value is not None}
    return ToolUse((field["name"].required().stripped() or "").lower(), field["cmd"].text(), variables)


def _each(read: Reader) -> Reader:
    return lambda field: tuple(read(item) for item in field.items(lone=True))


def _launcher(field: Field) -> str | None:
    """Read a launcher's name. It is checked after the merge, since a higher level may replace it."""
    name = (field.stripped() or "").lower()
    return "megatron" if name in ("megatron-lm", "megatron_lm") else name or None


def _signal(text: str) -> str:
    name = text.strip().upper().removeprefix("SIG")
    if name not in CHECKPOINT_SIGNALS:
        raise GpuyardError(f"found {text[:80]!r}. Choose from: {', '.join(CHECKPOINT_SIGNALS)}.")
    return name


def _before(text: str) -> int:
    """Parse a duration. A bare number is seconds, as it is for sbatch's --signal."""
    return units.seconds(f"{text.strip()}s" if text.strip().isdigit() else text)


KEYS: dict[str, Reader] = {
    "gpu_vendor": _vendor,
    "guest_os": lambda field: field.choice(("UBUNTU", "CENTOS")),
    "deploy": lambda field: _TARGETS.get(field.choice(_TARGETS) or ""),
    **dict.fromkeys(("gpus_per_node", "gpu_count", "n_gpus"), _gpus),
    **dict.fromkeys(("docker_gpus", "docker_cpus"), _devices),
    **dict.fromkeys(("MAD_CONTAINER_IMAGE", "mirrorlocal", "shared_data"), Field.stripped),
    **dict.fromkeys(("model_args", "encapsulate_script"), Field.text),
    **dict.fromkeys(("pre_scripts", "post_scripts"), _each(_script)),
    **dict.fromkeys(("log_error_patterns", "log_error_benign_patterns"), _texts),
    **dict.fromkeys(("log_error_pattern_scan", "gen_sys_env_details", "debug"), Field.flag),
    "timeout_multiplier": lambda field: field.number(above=0),
    "tools": _each(_tool),
    "data": _mapping,
}
# Their keys are the user's own.
MAPS: dict[str, Reader] = {
    **dict.fromkeys(("env_vars", "docker_env_vars"), variable),
    "docker_build_arg": Field.text,
    "docker_mounts": _mount,
}
BLOCKS: dict[str, dict[str, Reader]] = {
    "slurm": slurm.KEYS,
    "k8s": {**k8s.KEYS, "gpu_count": _gpus, "gpu_vendor": _vendor},
    "distributed": {
        "enabled": Field.flag,
        "launcher": _launcher,
        "nnodes": _size,
        "nproc_per_node": _size,
        "backend": lambda field: (field.stripped() or "").lower() or None,
        **dict.fromkeys(("port", "master_port"), _port),
    },
    **{name: {"tensor_parallel_size": _size, "pipeline_parallel_size": _size, "port": _port} for name in SERVERS},
    "checkpoint": {
        "enabled": Field.flag,
        "signal": lambda field: field.read(_signal),
        "before": lambda field: field.read(_before),
        "requeues": lambda field: field.integer(0),
    },
}
ALIASES = {"kubernetes": "k8s", "generate_sys_env_details": "gen_sys_env_details"}
NAMES = (*KEYS, *MAPS, *BLOCKS, *ALIASES)
# A model has its own `data` and `n_gpus`, and chooses neither the target nor the machine.
MODEL_NAMES = tuple(name for name in NAMES if name not in ("data", "n_gpus", "deploy", "gpu_vendor"))
