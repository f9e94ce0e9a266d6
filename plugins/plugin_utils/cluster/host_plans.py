"""Turn a draft into what the controller and each host do, and in which order. Pure."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property

from ...module_utils.cluster.control import transition
from ...module_utils.cluster.host import delivery
from ...module_utils.cluster.host.delivery import HostPlan
from ...module_utils.cluster.host.files import CONF_DIR, CONFIGLESS_DROP_IN, MARK, NODE_FILE, digest, signature
from ...module_utils.cluster.host.survey import Survey
from ...module_utils.slurm.config import MAIN_FILES, load
from ...module_utils.slurm.live import busy_nodes
from .describe import Node
from .draft import Draft
from .needs import Level
from .situation import Situation

RESTARTS = (delivery.BEFORE, delivery.AFTER, delivery.CYCLE)


@dataclass(frozen=True)
class HostPlans:
    situation: Situation
    draft: Draft
    # The files that hosts should hold before this change.
    previous: Mapping[str, str]
    # Nodes that have lost hardware. Their slurmd is not asked for a verdict.
    held: frozenset[str]
    # A rollback cannot go by what the hosts held when they were inspected.
    undoing: bool = False
    _ids_by_kind: dict[str, list[str]] = field(default_factory=dict, init=False)

    @cached_property
    def obsolete(self) -> list[str]:
        stored = self.situation.view.stored
        earlier = {name for texts in (stored.good or {}, *stored.pending) for name in texts}
        return sorted((earlier | set(self.previous) if self.undoing else earlier) - set(self.draft.files.texts))

    @cached_property
    def deferred(self) -> set[str]:
        """Nodes in reach whose slurmd would exit as it reads gres.conf, because a device file is missing."""
        missing = set()
        for name, node in self.draft.nodes.items():
            if node.host in self.situation.hosts and self.situation.hosts[node.host].survey.hardware:
                present = set(self.situation.hosts[node.host].survey.devices)
                if not present.issuperset(self._devices(name)):
                    missing.add(name)
        return missing

    @cached_property
    def new(self) -> set[str]:
        """Nodes that have never served this cluster, and are held until they pass the proof."""
        situation, view = self.situation, self.situation.view
        if self.undoing:
            return set()
        # A slurmctld that is stopped may still have nodes, of which its own files are the only sign.
        serving = view.nodes.keys() if view.answers else load(view.on_disk).nodes.keys() if view.jobs is None else ()
        names = self.draft.nodes.keys() - set(() if situation.rebuilt else view.stored.nodes) - set(serving)
        hosts = {name: situation.hosts.get(self.draft.nodes[name].host) for name in names}
        return {name for name, host in hosts.items() if host and host.settings.is_tested and not host.survey.runs_jobs}

    @cached_property
    def slurmctld(self) -> str:
        view, level = self.situation.view, self.draft.needs.level
        if not view.answers:
            return transition.STOP_FIRST if self.undoing else transition.RESTART
        if level == Level.NOTHING:
            return transition.KEEP
        if level == Level.RECONFIGURE and not self._reconfigure_is_risky:
            return transition.RECONFIGURE
        # A configless slurmd cannot start without its controller.
        in_step = level > Level.RECONFIGURE and not self._configless
        return transition.STOP_FIRST if in_step else transition.RESTART

    @cached_property
    def by_host(self) -> dict[str, HostPlan]:
        """Hosts with nothing to do are left out."""
        names = {node.host: name for name, node in self.draft.nodes.items()}
        host_plans = {host: self._host_plan(host, names.get(host)) for host in self.situation.hosts}
        return {host: host_plan for host, host_plan in host_plans.items() if host_plan}

    @cached_property
    def _configless(self) -> bool:
        return self.draft.files.config.configless

    @cached_property
    def _reconfigure_is_risky(self) -> bool:
        """Whether `scontrol reconfigure` would reach a slurmd that lacks a device file, or a busy one out of reach."""
        busy = busy_nodes(self.situation.view.jobs or [])
        unseen = (name for name, node in self.draft.nodes.items() if node.host not in self.situation.hosts)
        return bool(self.deferred) or not busy.isdisjoint(unseen)

    @cached_property
    def _signatures(self) -> dict[str, str | None]:
        wanted = {**dict.fromkeys(self.obsolete), **self.draft.files.texts}
        return {_full_path(name): None if text is None else signature(text) for name, text in wanted.items()}

    @cached_property
    def _digests_before(self) -> dict[str, str]:
        return {name: digest(self.previous.get(name, "")) for name in MAIN_FILES}

    @cached_property
    def _behind(self) -> frozenset[str]:
        return frozenset(self.situation.view.stored.behind)

    def _host_plan(self, host: str, name: str | None) -> HostPlan | None:
        survey = self.situation.hosts[host].survey
        fetches = self._configless and name is not None and self.situation.inventory.groups_of(host) == ["compute"]
        gpu_ids = self._gpu_ids(self.draft.nodes[name]) if name else []
        own = self._own_files(name, fetches, gpu_ids)
        wanted = self._signatures | {_full_path(path): text and signature(text) for path, text in own.items()}
        differs = {path for path, each in wanted.items() if survey.signatures.get(path) != each}
        action = self._slurmd(host, name, fetches, str(CONFIGLESS_DROP_IN) in differs)
        if not differs and self._has_no_work(survey, name, action):
            return None
        if name is None or action == delivery.STOP:
            return HostPlan(action, own_files=own, from_backup=self._from_backup, undoing=self.undoing)
        validates = action not in (delivery.KEEP, delivery.DEFER) and name not in self.held and not self.undoing
        gpus = len(gpu_ids) if validates else None
        return HostPlan(action, name, own, self._devices(name), gpus, self._from_backup, self.undoing)

    def _gpu_ids(self, node: Node) -> list[str]:
        kind = node.gpu_kind()
        if kind not in self._ids_by_kind:
            self._ids_by_kind[kind] = [gpu.id for gpu in node.gpus()]
        return self._ids_by_kind[kind]

    def _has_no_work(self, survey: Survey, name: str | None, action: str) -> bool:
        """Return whether a host whose files are right can be left alone."""
        enabled = name is None or "enabled" in survey.units.get("slurmd", ()) or name in self.deferred
        quiet = action == delivery.KEEP or (action == delivery.DEFER and self.slurmctld == transition.KEEP)
        return quiet and enabled and not self.undoing

    def _slurmd(self, host: str, name: str | None, fetches: bool, mode_changes: bool) -> str:
        """Return what happens to the host's slurmd. `fetches` is whether it gets its files from slurmctld."""
        survey = self.situation.hosts[host].survey
        if name is None or name not in self.draft.files.config.nodes:
            was_a_node = str(NODE_FILE) in survey.signatures
            in_compute = host in self.situation.inventory.members["compute"]
            return delivery.STOP if was_a_node or (self.undoing and in_compute) else delivery.KEEP
        if (
            mode_changes
            or name in self.draft.needs.restart
            or self._all_restart(fetches)
            or self._is_out_of_step(host, survey, fetches)
            or self._is_ailing(name, survey)
        ):
            return self._kind_of_restart(name, survey)
        return delivery.RELOAD if self.slurmctld == transition.RECONFIGURE else delivery.KEEP

    def _all_restart(self, fetches: bool) -> bool:
        """Return whether the change restarts every slurmd that gets its files in this way."""
        level = self.draft.needs.level
        if level == Level.RESTART and not self._shared_files_change and not fetches:
            return False
        # Where slurmctld restarts in place of a reconfiguration, nothing tells the other daemons.
        return level == Level.RESTART_ALL or (level != Level.NOTHING and self.slurmctld != transition.RECONFIGURE)

    def _is_out_of_step(self, host: str, survey: Survey, fetches: bool) -> bool:
        """Return whether its slurmd may be running on other files than the cluster had before this change."""
        local = {name: survey.signatures.get(_full_path(name), "").partition(":")[0] for name in MAIN_FILES}
        drifted = (survey.fetched if fetches else local) != self._digests_before
        return drifted or survey.restart_owed or host in self._behind

    def _is_ailing(self, name: str, survey: Survey) -> bool:
        """Return whether a restart would mend it. A node that has lost hardware stays invalid after one."""
        live = self.situation.view.nodes.get(name)
        return not survey.runs("slurmd") or (live is not None and live.invalid and name not in self.held)

    def _kind_of_restart(self, name: str, survey: Survey) -> str:
        if name in self.deferred:
            return delivery.DEFER
        if name in self.new:
            # slurmctld has to have it drained before its slurmd registers.
            return delivery.CYCLE if survey.runs("slurmd") else delivery.AFTER
        if self.slurmctld == transition.STOP_FIRST and not self._configless:
            return delivery.BEFORE
        # Its old slurmd would register the old hardware with the new slurmctld.
        return delivery.CYCLE if name in self.draft.needs.idle else delivery.AFTER

    @cached_property
    def _shared_files_change(self) -> bool:
        """Whether more changes than single nodes' lines of gres.conf."""
        return {**self.previous, "gres.conf": ""} != {**self.draft.files.texts, "gres.conf": ""}

    @property
    def _from_backup(self) -> bool:
        return self.undoing and self.situation.original is not None

    def _devices(self, name: str) -> list[str]:
        lines = self.draft.files.config.gres_of(name)
        return list(dict.fromkeys(path for line in lines for devices in line.devices for path in devices))

    def _own_files(self, name: str | None, fetches: bool, gpu_ids: list[str]) -> dict[str, str | None]:
        own: dict[str, str | None] = {str(NODE_FILE): None, str(CONFIGLESS_DROP_IN): None}
        if name is None or self._from_backup:
            return own
        inventory, settings, node = self.situation.inventory, self.situation.settings, self.draft.nodes[name]
        port = self.draft.files.config.settings.get("slurmctldport", "6817").partition("-")[0]
        server = f"{inventory.address_of(inventory.controller)}:{port}"
        own_settings = self.situation.hosts[node.host].settings
        home = own_settings.features.get("shared_home")
        record = {
            "format": 1,
            "name": name,
            "root": own_settings.hardware_root,
            "hardware": node.hardware,
            "indices": gpu_ids,
            "scontrol": self.situation.hosts[node.host].survey.scontrol,
            "environment": {"SLURM_CONF_SERVER": server} if fetches else {},
            "health": {
                "max_drained": settings.cap(len(self.draft.nodes)),
                "checked": settings.health_interval > 0,
                "tested": own_settings.is_tested,
                "mounts": [home["path"]] if home and not home["serves"] else [],
                "expect": own_settings.expect,
            },
        }
        own[str(NODE_FILE)] = json.dumps(record, sort_keys=True) + "\n"
        if fetches:
            # Debian 12's unit will not start without a local slurm.conf.
            unit = f"{MARK}\n[Unit]\nConditionPathExists=\n\n[Service]\nEnvironment=SLURM_CONF_SERVER={server}\n"
            own |= {str(CONFIGLESS_DROP_IN): unit, **dict.fromkeys(MAIN_FILES)}
        return own


@cache
def _full_path(name: str) -> str:
    return str(CONF_DIR / name)
