"""A context: the levels that say how models are built and run, merged into the Settings of each."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils import documents
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Document

from gpuyard.core.run import Checkpoint
from gpuyard.core.secrets.names import hidden
from gpuyard.formats.models.context import explain, k8s, presets
from gpuyard.formats.models.context.counts import KEYS, Counts, reconcile
from gpuyard.formats.models.context.keys import LAUNCHERS, SERVERS
from gpuyard.formats.models.context.levels import Entry, Key, Level, Rank, merge, nested, read_level
from gpuyard.formats.models.context.settings import Distributed, LogRules, Settings
from gpuyard.formats.models.context.slurm import slurm_settings
from gpuyard.formats.models.model import Machine, Model
from gpuyard.log import captured_warnings, logger

_CLUSTERS = ("slurm", "k8s")
# The one target on which each has a meaning.
_ONLY_ON = {"slurm": "slurm", "k8s": "k8s", "shared_data": "slurm", "docker_gpus": "docker", "docker_cpus": "docker"}
_LAUNCHER = ("distributed", "launcher")


def read_context(
    inline: str | None,
    file: Path | None,
    *,
    saved: Mapping[str, Any] | None = None,
    environ: Mapping[str, str] = os.environ,
) -> "Context":
    """Read all levels, and raise all their faults at once. `saved` is a manifest's context."""
    levels = [presets.fallbacks(), *presets.from_environment(environ)]
    if saved is not None:
        levels.append(read_level(Document.of(saved, "manifest"), Rank.MANIFEST, environ))

    def add(rank: Rank, read: Callable[[], Document]) -> None:
        try:
            levels.append(read_level(read(), rank))
        except GpuyardError as error:
            levels.append(Level(rank, errors=[str(error)]))

    if file is not None:
        add(Rank.FILE, lambda: documents.load(file, logger.warning, defer_errors=True))
    if inline and inline.strip():
        add(Rank.INLINE, lambda: documents.parse_inline(inline, "--additional-context", defer_errors=True))
    return _checked(Context(tuple(levels), None if saved is None else environ))


@dataclass(frozen=True)
class Context:
    _levels: tuple[Level, ...]
    # For the ${NAME} in the models of a manifest.
    _environ: Mapping[str, str] | None = field(default=None, repr=False)

    @property
    def target(self) -> str:
        """docker, slurm or k8s."""
        return str(_target(self._levels, []).value)

    @property
    def vendor(self) -> str:
        """AMD or NVIDIA, or "" if none is given."""
        entry = _vendor(merge(self._levels))
        return str(entry.value) if entry else ""

    @property
    def given(self) -> dict[str, Any]:
        """The user's own keys, for a manifest. Each secret is replaced by ${ITS_NAME}."""
        own = [level for level in self._levels if level.rank >= Rank.MANIFEST]
        entries = {key: entry for key, entry in merge(own).items() if key[0] not in {*_CLUSTERS} - {self.target}}
        values = nested({key: hidden(key[-1], entry.written, by_reference=True) for key, entry in entries.items()})
        if self.target in _CLUSTERS:
            values.setdefault(self.target, {})
        if "deploy" in values:
            values["deploy"] = self.target
        return values

    def with_flags(self, flags: Mapping[str, Any]) -> "Context":
        """Put keys of a context above all others. Those whose value is None are left out."""
        level = read_level(Document.of(flags, "command line"), Rank.FLAG)
        return _checked(replace(self, _levels=(*self._levels, level)))

    def settings(self, model: Model | None, machine: Machine) -> Settings:
        return _settings(self._final(model, machine))

    def explain(self, model: Model | None, machine: Machine) -> list[explain.Row]:
        """Return each final key, its value and its origin, with secrets masked. explain.as_text formats them."""
        return explain.rows(self._final(model, machine))

    def _model_level(self, model: Model) -> Level:
        values = {**model.settings, "n_gpus": model.n_gpus}
        document = Document.of(values, f"{model.origin} ({model.name})" if model.origin else f"model {model.name}")
        return read_level(document, Rank.MODEL, self._environ)

    def _final(self, model: Model | None, machine: Machine) -> dict[Key, Entry]:
        levels = [*self._levels, *([self._model_level(model)] if model else [])]
        errors = [error for level in levels for error in level.errors]
        target = _target(levels, errors)
        entries = _applicable(merge(levels), target.value, errors)
        counts = reconcile(entries, errors)
        if errors:
            raise GpuyardError("\n".join(dict.fromkeys(errors)))
        vendor = _vendor(entries) or Entry(machine.vendor or None, machine.vendor, "detected", Rank.FALLBACK)
        if target.value == "slurm":
            gpus = (machine.gpus or 1) if counts.gpus.value == -1 else counts.gpus.value
            processes = counts.processes.value if counts.processes else gpus if _LAUNCHER in entries else 1
            cpus = entries.get(("slurm", "cpus_per_task"))
            share = cpus.value // max(processes, 1) if cpus else None
            defaults = presets.slurm_presets(
                vendor.value if gpus else "", counts.nodes.value, share, gpus > 1 and gpus == machine.gpus
            )
            entries = merge([*defaults, Level(Rank.FLAG, entries)])
        elif target.value == "k8s":
            with nullcontext() if model else captured_warnings():
                entries = _on_k8s(entries, counts, vendor.value or "", machine)
        final = {key: entry for key, entry in entries.items() if key not in KEYS}
        final |= {("deploy",): target, ("gpu_vendor",): vendor, ("nodes",): counts.nodes}
        final[("gpus_per_node",)] = counts.gpus
        if counts.processes:
            final["distributed", "nproc_per_node"] = counts.processes
        return {key: entry for key, entry in _one_environment(final).items() if entry.value is not None}


def _checked(context: Context) -> Context:
    # Warnings of keys without effect wait for a model, whose own keys may give them one.
    with captured_warnings():
        context.settings(None, Machine())
    return context


def _target(levels: Sequence[Level], errors: list[str]) -> Entry:
    """Return the kind of target that the context asks for. The user's keys override a manifest's."""
    for ranks in ((Rank.FILE, Rank.INLINE, Rank.FLAG), (Rank.MANIFEST,)):
        tier = [level for level in levels if level.rank in ranks]
        if deploy := merge(tier).get(("deploy",)):
            return deploy
        blocks = [name for name in _CLUSTERS if any(name in level.blocks for level in tier)]
        if len(blocks) > 1:
            errors.append('The context has both a "slurm" and a "k8s" block. Keep one, or choose with "deploy".')
        if blocks:
            return Entry(blocks[0], blocks[0], f"the block {blocks[0]}", ranks[0])
    nodes = merge([level for level in levels if level.rank >= Rank.MANIFEST]).get(("distributed", "nnodes"))
    if nodes and nodes.value > 1:
        return Entry("slurm", "slurm", f"{nodes.origin} (several nodes need a cluster)", nodes.rank)
    return Entry("docker", "docker", "built-in", Rank.FALLBACK)


def _highest(entries: Mapping[Key, Entry], *keys: Key) -> Entry | None:
    """Return the entry of the highest level. Of two on one level, the first wins."""
    return max((entries[key] for key in keys if key in entries), key=lambda entry: entry.rank, default=None)


def _vendor(entries: Mapping[Key, Entry]) -> Entry | None:
    named = _highest(entries, ("k8s", "gpu_vendor"), ("gpu_vendor",))
    resource = entries.get(("k8s", "gpu_resource_name"))
    if resource and (not named or named.rank < Rank.MODEL) and (implied := k8s.vendor_of(resource.value)):
        return Entry(implied, implied, f"{resource.origin} (k8s.gpu_resource_name)", resource.rank)
    return named


def _on_k8s(
    entries: Mapping[Key, Entry],
    counts: Counts,
    vendor: str,
    machine: Machine,
) -> dict[Key, Entry]:
    """Add the presets, and check what only the merged block can show."""
    block = {key[1]: entry for key, entry in entries.items() if key[0] == "k8s"}
    given = {key: entry.value for key, entry in block.items()}
    errors = [
        f"{block[name].origin}: k8s.{name}: asks for {given[name]}, but k8s.{name}_limit ({limit.origin}) is "
        f"{limit.value}. Ask for less, or raise the limit."
        for name, amount in k8s.AMOUNTS.items()
        if name in given and (limit := block.get(f"{name}_limit")) and amount(given[name]) > amount(limit.value)
    ]
    if errors:
        raise GpuyardError("\n".join(errors))
    nodes = counts.nodes.value
    if classes := [key for key in k8s.STORAGE_CLASSES if key in block]:
        used = "results_pvc" if "results_pvc" in block else k8s.storage_class_key(given, nodes)
        reason = f"k8s.{used} holds the results" if used else f"the model runs on {nodes} node(s)"
        for key in (key for key in classes if key != used):
            logger.warning(f"{block[key].origin}: k8s.{key}: has no effect, since {reason}.")
    if (resource := block.get("gpu_resource_name")) and k8s.vendor_of(resource.value) not in ("", vendor):
        logger.warning(
            f"{resource.origin}: k8s.gpu_resource_name: {resource.value} is not of the gpu_vendor, {vendor}."
        )
    gpus = (machine.gpus or 1) if counts.gpus.value == -1 else counts.gpus.value
    enabled = entries.get(("distributed", "enabled"))
    may_launch = not enabled or bool(enabled.value)
    processes = counts.processes.value if counts.processes else gpus if may_launch else 1
    defaults = presets.k8s_presets(vendor if gpus else "", nodes, gpus, processes, given, may_launch)
    return merge([*defaults, Level(Rank.FLAG, dict(entries))])


def _applicable(merged: Mapping[Key, Entry], target: str, errors: list[str]) -> dict[Key, Entry]:
    """Leave out the keys that this target and launcher have no use for, and say so if the user gave them."""
    entries = dict(merged)

    def drop(name: str, reason: str | None) -> None:
        dropped = [entries.pop(key) for key in list(entries) if key[0] == name and key[1:] != ("enabled",)]
        given = [entry for entry in dropped if entry.rank >= Rank.MANIFEST and entry.value != ()]
        if given and reason:
            logger.warning(f"{given[0].origin}: {name}: has no effect, since {reason}.")

    for name, needed in _ONLY_ON.items():
        if target != needed:
            drop(name, f"the target is {target}, not {needed}")
    for name in ("distributed", "checkpoint"):
        if (enabled := entries.get((name, "enabled"))) and not enabled.value:
            drop(name, None)
    asking = [entries.get(("distributed", key)) for key in ("enabled", "nnodes", "nproc_per_node")]
    if any(entry and entry.value for entry in asking):
        entries.setdefault(_LAUNCHER, Entry("torchrun", "torchrun", "built-in", Rank.FALLBACK))
    launcher = entries.get(_LAUNCHER)
    if not launcher:
        drop("distributed", "it names no launcher")
    elif launcher.value not in LAUNCHERS:
        errors.append(
            f'{launcher.origin}: distributed.launcher: the launcher "{launcher.value}" is not supported. '
            f"Choose from: {', '.join(LAUNCHERS)}."
        )
    for name in SERVERS:
        if not launcher or launcher.value != name:
            drop(name, f"distributed.launcher is not {name}")
    return entries


def _one_environment(entries: Mapping[Key, Entry]) -> dict[Key, Entry]:
    """Gather all variables under env_vars. Within a level, the more specific key wins."""
    variables = []
    if interface := entries.get(("slurm", "network_interface")):
        implied = replace(interface, origin=f"{interface.origin} (slurm.network_interface)")
        variables += [("NCCL_SOCKET_IFNAME", implied), ("GLOO_SOCKET_IFNAME", implied)]
    maps = ("env_vars", "docker_env_vars")
    variables += [(key[1], entry) for name in maps for key, entry in entries.items() if key[0] == name]
    variables.sort(key=lambda pair: pair[1].rank)
    others = {key: entry for key, entry in entries.items() if key[0] not in maps}
    return others | {("env_vars", name): entry for name, entry in variables}


def _settings(entries: Mapping[Key, Entry]) -> Settings:
    values = nested({key: entry.value for key, entry in entries.items()})
    mirror = _highest(entries, ("shared_data",), ("mirrorlocal",))
    variables = ("env_vars", "docker_build_arg")
    return Settings(
        target=values["deploy"],
        gpu_vendor=values.get("gpu_vendor", ""),
        guest_os=values["guest_os"],
        nodes=values["nodes"],
        gpus_per_node=values["gpus_per_node"],
        environment=values.get("env_vars", {}),
        secrets=tuple(sorted({key[1] for key, entry in entries.items() if key[0] in variables and entry.secret})),
        build_args=values.get("docker_build_arg", {}),
        mounts=values.get("docker_mounts", {}),
        docker_gpus=values.get("docker_gpus", ()),
        docker_cpus=values.get("docker_cpus", ()),
        image=values.get("MAD_CONTAINER_IMAGE"),
        model_args=values.get("model_args"),
        timeout_multiplier=values["timeout_multiplier"],
        pre_scripts=values.get("pre_scripts", ()),
        encapsulate_script=values.get("encapsulate_script", ""),
        post_scripts=values.get("post_scripts", ()),
        tools=values.get("tools", ()),
        data=values.get("data", {}),
        mirror=mirror.value if mirror else None,
        log_rules=LogRules(
            values.get("log_error_pattern_scan", True),
            values.get("log_error_patterns"),
            values.get("log_error_benign_patterns", ()),
        ),
        gen_sys_env_details=values["gen_sys_env_details"],
        debug=values["debug"],
        checkpoint=_checkpoint(values.get("checkpoint", {})),
        slurm=slurm_settings(values.get("slurm", {})),
        k8s=k8s.k8s_settings(values.get("k8s", {}), values["nodes"]),
        distributed=_distributed(values),
        raw=nested({key: explain.shown(key, entry) for key, entry in entries.items()}),
    )


def _checkpoint(block: Mapping[str, Any]) -> Checkpoint | None:
    fields = {"signal": "signal", "before": "before_s", "requeues": "requeues"}
    return Checkpoint(**{fields[key]: block[key] for key in fields if key in block}) if block.get("enabled") else None


def _distributed(values: Mapping[str, Any]) -> Distributed | None:
    block = values.get("distributed", {})
    if "launcher" not in block:
        return None
    server = values.get(block["launcher"], {}) if block["launcher"] in SERVERS else {}
    return Distributed(
        launcher=block["launcher"],
        nproc_per_node=block.get("nproc_per_node"),
        backend=block.get("backend"),
        port=block.get("port"),
        tensor_parallel_size=server.get("tensor_parallel_size"),
        pipeline_parallel_size=server.get("pipeline_parallel_size"),
        serve_port=server.get("port"),
    )
