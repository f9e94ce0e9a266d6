"""Turn a draft into what the controller and each host do, and in which order. Pure."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ...module_utils.cluster.control import transition as controller
from ...module_utils.cluster.host import delivery as slurmd
from ...module_utils.cluster.host.delivery import HostPlan
from ...module_utils.cluster.host.files import CONF_DIR, CONFIGLESS_DROP_IN, MARK, NODE_FILE, digest, signature
from ...module_utils.slurm.config import MAIN_FILES, load
from ...module_utils.slurm.live import busy_nodes
from .draft import Draft
from .needs import Level
from .situation import Situation

RESTARTS = (slurmd.BEFORE, slurmd.AFTER, slurmd.CYCLE)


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
            return controller.STOP_FIRST if self.undoing else controller.RESTART
        if level == Level.NOTHING:
            return controller.KEEP
        if level == Level.RECONFIGURE and not self._reconfigure_is_risky:
            return controller.RECONFIGURE
        # A configless slurmd cannot start without its controller.
        in_step = level > Level.RECONFIGURE and not self._configless
        return controller.STOP_FIRST if in_step else controller.RESTART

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
        """It reaches every slurmd, also one that lacks a device file, or might for all that we can see."""
        busy = busy_nodes(self.situation.view.jobs or [])
        unseen = (name for name, node in self.draft.nodes.items() if node.host not in self.situation.hosts)
        return bool(self.deferred) or not busy.isdisjoint(unseen)

    @cached_property
    def _signatures(self) -> dict[str, str | None]:
        wanted = {**dict.fromkeys(self.obsolete), **self.draft.files.texts}
        return {str(CONF_DIR / name): None if text is None else signature(text) for name, text in wanted.items()}

    @cached_property
    def _digests_before(self) -> dict[str, str]:
        return {name: digest(self.previous.get(name, "")) for name in MAIN_FILES}

    @cached_property
    def _behind(self) -> frozenset[str]:
        return frozenset(self.situation.view.stored.behind)

    def _host_plan(self, host: str, name: str | None) -> HostPlan | None:
        survey = self.situation.hosts[host].survey
        fetches = self._configless and name is not None and self.situation.inventory.groups_of(host) == ["compute"]
        own = self._own_files(name, fetches)
        wanted = self._signatures | {str(CONF_DIR / path): text and signature(text) for path, text in own.items()}
        differs = {path for path, each in wanted.items() if survey.signatures.get(path) != each}
        action = self._slurmd(host, name, fetches, str(CONFIGLESS_DROP_IN) in differs)
        enabled = name is None or "enabled" in survey.units.get("slurmd", ()) or name in self.deferred
        quiet = action == slurmd.KEEP or (action == slurmd.DEFER and self.slurmctld == controller.KEEP)
        if quiet and enabled and not differs and not self.undoing:
            return None
        if name is None or action == slurmd.STOP:
            return HostPlan(action, own_files=own, from_backup=self._from_backup, undoing=self.undoing)
        asked = action not in (slurmd.KEEP, slurmd.DEFER) and name not in self.held and not self.undoing
        gpus = len(self.draft.nodes[name].gpus()) if asked else None
        return HostPlan(action, name, own, self._devices(name), gpus, self._from_backup, self.undoing)

    def _slurmd(self, host: str, name: str | None, fetches: bool, mode_changes: bool) -> str:
        survey, needs = self.situation.hosts[host].survey, self.draft.needs
        if name is None or name not in self.draft.files.config.nodes:
            was_a_node = str(NODE_FILE) in survey.signatures
            in_compute = host in self.situation.inventory.members["compute"]
            return slurmd.STOP if was_a_node or (self.undoing and in_compute) else slurmd.KEEP
        local = {each: survey.signatures.get(str(CONF_DIR / each), "").partition(":")[0] for each in MAIN_FILES}
        drifted = (survey.fetched if fetches else local) != self._digests_before
        out_of_step = drifted or mode_changes or survey.restart_owed or host in self._behind
        # Where slurmctld restarts in place of a reconfiguration, nothing tells the other daemons.
        everyone = needs.level == Level.RESTART_ALL or (needs.level and self.slurmctld != controller.RECONFIGURE)
        if needs.level == Level.RESTART and not self._shared_files_change and not fetches:
            everyone = False
        live = self.situation.view.nodes.get(name)
        ailing = "active" not in survey.units.get("slurmd", ()) or (live is not None and live.invalid)
        if not (everyone or out_of_step or name in needs.restart or (ailing and name not in self.held - self._stopped)):
            return slurmd.RELOAD if self.slurmctld == controller.RECONFIGURE else slurmd.KEEP
        if name in self.deferred:
            return slurmd.DEFER
        if name in self.new:
            # slurmctld has to have it drained before its slurmd registers.
            return slurmd.CYCLE if "active" in survey.units.get("slurmd", ()) else slurmd.AFTER
        if self.slurmctld == controller.STOP_FIRST and not self._configless:
            return slurmd.BEFORE
        # Its old slurmd would register the old hardware with the new slurmctld.
        return slurmd.CYCLE if name in needs.idle else slurmd.AFTER

    @cached_property
    def _stopped(self) -> frozenset[str]:
        surveys = {name: self.situation.surveys.get(self.draft.nodes[name].host) for name in self.held}
        return frozenset(
            name for name, each in surveys.items() if each and "active" not in each.units.get("slurmd", ())
        )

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

    def _own_files(self, name: str | None, fetches: bool) -> dict[str, str | None]:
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
            "indices": [gpu.id for gpu in node.gpus()],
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
