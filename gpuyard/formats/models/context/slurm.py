"""The block `slurm` of a context. Pure."""

import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import hostlist
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Field, nearest

from gpuyard.core import units
from gpuyard.formats.models.context.settings import SlurmSettings

_MAIL_TYPES = (
    "NONE BEGIN END FAIL REQUEUE ALL INVALID_DEPEND STAGE_OUT TIME_LIMIT TIME_LIMIT_90 TIME_LIMIT_80 TIME_LIMIT_50 "
    "ARRAY_TASKS"
)
_SBATCH_OPTIONS = """
    acctg_freq array batch bb bbf begin chdir cluster_constraint clusters comment consolidate_segments container
    container_id contiguous core_spec cores_per_socket cpu_freq cpus_per_gpu deadline delay_boot dependency distribution
    error export export_file extra extra_node_info get_user_env gid gpu_bind gpu_freq gpus gpus_per_socket gpus_per_task
    gres gres_flags hint hold ignore_pbs input job_name kill_on_invalid_dep licenses mcs_label mem_bind mem_per_cpu
    mem_per_gpu mem_update mincpus network nice no_kill no_requeue nodefile ntasks ntasks_per_core ntasks_per_gpu
    ntasks_per_node ntasks_per_socket oom_kill_step open_mode output overcommit oversubscribe prefer priority profile
    propagate quiet reboot requeue resources resv_ports runtime segment signal sockets_per_node spread_job
    spread_segments stepmgr switches test_only thread_spec threads_per_core time_min tmp tres_bind tres_per_task uid
    use_min_nodes verbose wait wait_all_nodes wckey wrap
"""
_COUNTING = re.compile(r"ntasks(_per_node|_per_gpu)?=.*|gpus(_per_task|_per_socket)?=.*|gres=(.*,)?gpu\b.*")
# Settings holds no such value, so it goes to sbatch as it is.
_WITHOUT_LIMIT = {"time": ("0", "unlimited", "infinite"), "mem": ("0",)}


def _amount(key: str, convert: Callable[[str], int]) -> Callable[[Field], int | str | None]:
    def read(field: Field) -> int | str | None:
        word = str(field.value).strip().lower()
        return word if word in _WITHOUT_LIMIT[key] else field.read(convert)

    return read


def _expand(text: str) -> list[str]:
    return hostlist.expand(",".join(text.replace(",", " ").split())) if text.strip() else []


def _hosts(field: Field) -> tuple[str, ...]:
    lists = (item.read(_expand) for item in field.items(lone=True))
    return tuple(host for hosts in lists for host in hosts or ())


def _exclusive(field: Field) -> bool | str | None:
    word = str(field.value).strip().lower()
    return word if word in ("user", "mcs", "topo") else field.flag()


def _mail_type(field: Field) -> str | None:
    words = [word.upper() for word in field.words()]
    if set(words) - set(_MAIL_TYPES.split()):
        field.refuse(f"Choose from: {', '.join(_MAIL_TYPES.split())}.")
    return ",".join(words) or None


def _cleanup(field: Field) -> bool | None:
    if wanted := field.flag():
        field.warn("has no effect: gpuyard never kills processes that are not its own. Use `exclude` for a busy node.")
    return wanted


def _submit_anyway(field: Field) -> bool | None:
    if (wanted := field.flag()) is False:
        field.warn("has no effect: gpuyard probes no node before it submits. Each job checks its own GPUs instead.")
    return wanted


KEYS: dict[str, Callable[[Field], Any]] = {
    **dict.fromkeys(("partition", "account", "qos", "constraint", "gpu_type", "network_interface"), Field.stripped),
    **dict.fromkeys(("output_dir", "results_dir", "shared_workspace", "reservation", "mail_user"), Field.stripped),
    "nodes": lambda field: field.integer(1, hostlist.LIMIT),
    "gpus_per_node": lambda field: field.integer(-1),
    "cpus_per_task": lambda field: field.integer(1),
    "time": _amount("time", units.seconds),
    "mem": _amount("mem", units.mebibytes),
    "exclusive": _exclusive,
    "nodelist": _hosts,
    "exclude": _hosts,
    "modules": lambda field: tuple(name for word in field.words() for name in word.split()),
    "mail_type": _mail_type,
    "enable_node_check": Field.flag,
    "verbose_node_check": Field.flag,
    "auto_cleanup_nodes": _cleanup,
    "allow_submit_without_clean_nodes": _submit_anyway,
}
_AS_READ = KEYS.keys() - {"exclusive"}
_PASSED_ON = ("reservation", "mail_user", "mail_type")


def key_of(written: str) -> str:
    """Return the key for a name, which may be in sbatch's own spelling, such as --mail-user."""
    return written.strip().lstrip("-").replace("-", "_").lower()


def other_option(field: Field) -> bool | str | None:
    key = key_of(str(field.place[-1]))
    if not re.fullmatch(r"[a-z][a-z0-9_]+", key):
        field.error("cannot name an option of sbatch. Write its long name, such as mem_per_gpu.")
    elif key not in _SBATCH_OPTIONS.split():
        similar = nearest(key, (*KEYS, *_SBATCH_OPTIONS.split()))
        field.warn(f'is no known option, but goes to sbatch as {_option(key)}. The nearest known one is "{similar}".')
    if isinstance(field.value, bool):
        return field.value
    value = ",".join(item.text() or "" for item in field.items(lone=True))
    if _COUNTING.fullmatch(f"{key}={value}"):
        field.warn("may clash with the one task on each node that holds its GPUs. Prefer nodes and gpus_per_node.")
    return {"true": True, "false": False}.get(value.lower(), value or None)


def slurm_settings(block: Mapping[str, Any]) -> SlurmSettings:
    options = {key: value for key, value in block.items() if key not in KEYS or key in _PASSED_ON}
    options |= {key: block[key] for key in ("time", "mem", "exclusive") if isinstance(block.get(key), str)}
    return SlurmSettings(
        **{each.name: block[each.name] for each in fields(SlurmSettings) if each.name in block.keys() & _AS_READ},
        time_s=None if "time" in options else block.get("time"),
        memory_mib=None if "mem" in options else block.get("mem"),
        exclusive=block.get("exclusive") is True,
        sbatch=tuple(filter(None, (_argument(key, value) for key, value in options.items()))),
    )


def _argument(key: str, value: bool | str) -> str:
    if not isinstance(value, bool):
        return f"{_option(key)}={value}"
    if key == "wait_all_nodes":
        return f"{_option(key)}={int(value)}"
    return _option(key) if value else "--no-requeue" if key == "requeue" else ""


def _option(key: str) -> str:
    return "--" + key.replace("_", "-")
