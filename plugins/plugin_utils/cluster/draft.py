"""Rendered and checked files, and what the cluster as it is would need to take them. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ...module_utils.common.errors import GpuyardError, raise_if_any
from ...module_utils.slurm.config import TOPOLOGY_FILE, TOPOLOGY_YAML, Config, load, node_gres
from ...module_utils.slurm.hostlist import compress
from ...module_utils.slurm.release import OLDEST, Release
from ...module_utils.slurm.syntax import Parsed
from . import mpi
from .check import check_config
from .describe import Node, stored_nodes
from .needs import (
    JOB_BOUND_KEYS,
    QUEUE_BOUND_KEYS,
    Files,
    Level,
    Needs,
    gres_signature,
    needs_of,
    spelling,
)
from .preflight import backup_faults, grouped
from .render import DEFAULT_CLUSTER_NAME, Cluster, render
from .scripts import script_faults
from .settings import ClusterSettings, cluster_settings
from .situation import Situation
from .takeover import keep
from .takeover.keep import Kept

# Where a cluster's jobs, state and records are, and how its parts find and trust each other.
_KEPT_ON_TAKEOVER = (
    *JOB_BOUND_KEYS,
    *("statesavelocation", "slurmduser", "plugindir", "auth", "accountingstorage"),
    *("slurmctldpidfile", "slurmdpidfile", "slurmctldlogfile", "slurmdlogfile"),
)
_DEFAULTS_ON_TAKEOVER = {"SlurmUser": "root", "StateSaveLocation": "/var/spool", "SlurmdSpoolDir": "/var/spool/slurmd"}


@dataclass(frozen=True)
class Draft:
    nodes: Mapping[str, Node]
    files: Files
    needs: Needs
    warnings: list[str]


class Drafter:
    def __init__(self, situation: Situation, nodes: Mapping[str, Node]) -> None:
        """`nodes` are those of the goal."""
        self._situation, self._nodes = situation, nodes
        self._loaded: list[Files] = []
        self._parsed: dict[tuple[str, str | None], Parsed] = {}

    @cached_property
    def release(self) -> Release:
        """The Slurm release of the oldest host, which has to be able to read the files."""
        return min(self._situation.releases.values(), default=OLDEST)

    @cached_property
    def current(self) -> Files | None:
        """The files to go back to: the last good ones, or those of the cluster that is being taken over."""
        texts = self._situation.original or self._situation.view.stored.good
        return self.load(texts) if texts else None

    @cached_property
    def inherited(self) -> dict[str, str]:
        situation = self._situation
        if not ((situation.original or situation.rebuilt) and self.current):
            return situation.view.stored.inherited
        config = self.current.config
        kept = {spelling(key, config): v for key, v in config.settings.items() if key.startswith(_KEPT_ON_TAKEOVER)}
        if situation.rebuilt:
            return {key: value for key, value in kept.items() if self._plain.config.settings.get(key.lower()) != value}
        return {key: value for key, value in _DEFAULTS_ON_TAKEOVER.items() if key.lower() not in config.settings} | kept

    @cached_property
    def kept(self) -> Kept:
        """What else the cluster had when it was taken over, as far as the inventory does not name it."""
        situation = self._situation
        kept = Kept(**situation.view.stored.kept)
        if (situation.original or situation.rebuilt) and self.current:
            found, plain = (keep.found_in(files, situation) for files in (self.current, self._plain))
            kept = keep.beyond(found, plain, whole_partitions=not situation.rebuilt)
            kept = replace(
                kept, settings={key: each for key, each in kept.settings.items() if key not in self.inherited}
            )
        return keep.unnamed(kept, situation, self._nodes) if kept.to_dict() else kept

    @cached_property
    def _unmanaged(self) -> dict[str, str]:
        """A topology that the admin keeps on the hosts by other means."""
        view = self._situation.view
        ours = {name for texts in (view.stored.good or {}, *view.stored.pending) for name in texts}
        return {name: view.on_disk[name] for name in view.on_disk.keys() & {TOPOLOGY_FILE, TOPOLOGY_YAML} - ours}

    @cached_property
    def _plain(self) -> Files:
        """The files as the inventory alone gives them. With a lost record, for the nodes as they were."""
        situation = self._situation
        nodes = self._nodes
        if situation.rebuilt and self.current:
            nodes = {
                name: node
                for name, node in {**nodes, **stored_nodes(situation)}.items()
                if name in self.current.config.nodes
            }
        return self.load(render(self._cluster(situation.settings, {}, Kept()), nodes))

    @cached_property
    def _settings(self) -> ClusterSettings:
        situation = self._situation
        if not self.kept.to_dict():
            return situation.settings
        variables = {**situation.variables, **keep.merged(self.kept, situation, self._nodes)}
        return cluster_settings(variables, situation.inventory.groups)

    def load(self, texts: Mapping[str, str]) -> Files:
        """Parse each distinct set of files once."""
        if all(known.texts != texts for known in self._loaded):
            self._loaded.append(Files(texts, load(texts, self._parsed)))
        return next(known for known in self._loaded if known.texts == texts)

    def draft(self, nodes: Mapping[str, Node]) -> Draft:
        if not nodes:
            raise GpuyardError("No compute node is in reach, and the controller knows of none. Include at least one.")
        files = self.load(render(self._cluster(self._settings, self.inherited, self.kept), nodes))
        warnings: list[str] = []
        for release in sorted({self.release, *self._situation.releases.values()}):
            findings = check_config(self.load({**self._unmanaged, **files.texts}).config, release)
            if errors := [str(finding) for finding in findings if finding.severity == "error"]:
                raise GpuyardError("\n".join([f"The variables give files that Slurm {release} cannot use:", *errors]))
            warnings += map(str, findings)
        self._refuse_blind_removal(files.config)
        faults = [*script_faults(self._situation, self.current, files), *backup_faults(self._situation, files.config)]
        faults += mpi.pmix_faults(self._situation, self._settings, files.config)
        raise_if_any(grouped(faults))
        return Draft(nodes, files, self._needs(files, nodes), list(dict.fromkeys(warnings)))

    def _cluster(self, settings: ClusterSettings, inherited: Mapping[str, str], kept: Kept) -> Cluster:
        situation, inventory = self._situation, self._situation.inventory
        compute = inventory.members["compute"]
        named = {name for partition in settings.partitions for name in partition.nodes or ()}
        aliases = {name: [inventory.node_name_of(name)] for name in named & compute}
        aliases |= {name: [name] for name in named.intersection(inventory.node_names.values())}
        for group in named.intersection(inventory.groups):
            aliases[group] = [inventory.node_name_of(host) for host in inventory.groups[group] if host in compute]
        return Cluster(
            name=self._name(),
            release=self.release,
            controller_hostname=situation.view.survey.hostname,
            controller_address=inventory.address_of(inventory.controller),
            settings=settings,
            database_address=inventory.database and inventory.address_of(inventory.database),
            inherited=inherited,
            aliases=aliases,
            kept_nodes=kept.nodes,
            controller_release=situation.releases.get(inventory.controller),
            pmix=mpi.defaults_to_pmix(situation, self.current.config if self.current else None),
        )

    def _name(self) -> str:
        view, wanted = self._situation.view, self._situation.settings.name
        existing = self.current.config.settings.get("clustername") if self.current else view.survey.cluster_name
        if wanted and existing and wanted.lower() != existing.lower() and (view.answers or view.jobs is None):
            raise GpuyardError(
                f'slurm_cluster_name is "{wanted}", but the saved state is that of "{existing}", '
                "and slurmctld refuses another name. Remove the variable."
            )
        return wanted or existing or DEFAULT_CLUSTER_NAME

    def _refuse_blind_removal(self, new: Config) -> None:
        situation, inventory = self._situation, self._situation.inventory
        before = self.load(situation.view.on_disk).config
        unseen = {inventory.node_name_of(host) for host in situation.unseen if host in inventory.members["compute"]}
        at_risk = before.nodes.keys() if inventory.limited and (situation.original or situation.rebuilt) else unseen
        if dropped := (at_risk - new.nodes.keys()) & before.nodes.keys():
            raise GpuyardError(
                f"{compress(dropped)} is in the present slurm.conf, but out of reach and not yet "
                "described, so it would be removed. Run on all hosts, or take it out of the inventory."
            )
        if situation.original and before.settings.get("slurmuser", "root") not in ("slurm", "root"):
            raise GpuyardError('A cluster can be taken over only if its SlurmUser is "slurm" or "root".')
        if situation.original and before.configless and not new.configless:
            raise GpuyardError("The cluster that is being taken over is configless. Set slurm_configless: true.")

    def _needs(self, new: Files, nodes: Mapping[str, Node]) -> Needs:
        view = self._situation.view
        needs = needs_of(self.current, new, self.release) if self.current else Needs()
        for texts in view.stored.pending:
            needs.add(needs_of(self.load(texts), new, self.release))
            needs.note(Level.RESTART_ALL, "an earlier run did not finish")
        if self._situation.original:
            self._compare_own_gres(new, nodes, needs)
            # The site's other files stay where they are.
            stays = [
                *(f"{name} is added" for name in self.kept.files),
                *(f"{name} is removed" for name in self._situation.original),
            ]
            needs.changes = {change: None for change in needs.changes if change not in stays}
        elif not view.stored.pending and (self.current or view.on_disk.get("slurm.conf", "").strip()):
            needs.add(self._needs_after_edit(new))
        if self._situation.rebuilt:
            needs.note(Level.NOTHING, "the controller's record is lost, and is rebuilt")
        if not self.current:
            needs.note(Level.RESTART, "the cluster is new")
        return needs

    def _needs_after_edit(self, new: Files) -> Needs:
        """The controller's files may have been edited by hand, and the edit may or may not be in force."""
        view = self._situation.view
        base = self.current.texts if self.current else new.texts
        on_disk = {name: text for name, text in view.on_disk.items() if name not in self._unmanaged}
        if all(base.get(name) == text for name, text in on_disk.items()):
            return Needs()
        edit = needs_of(self.load({**base, **on_disk}), new, self.release)
        edit.changes = {"the controller's files were edited by hand": None}
        edit.level = max(edit.level, Level.RECONFIGURE)
        defaults = {**JOB_BOUND_KEYS, **QUEUE_BOUND_KEYS}
        in_force = {key: view.settings.get(key, "").partition("(")[0] for key in edit.bound_keys}
        edit.bound_keys = {
            key for key, value in in_force.items() if value != new.config.settings.get(key, defaults[key])
        }
        edit.idle = {name: why for name, why in edit.idle.items() if not self._is_live_as(name, new.config)}
        return edit

    def _is_live_as(self, name: str, config: Config) -> bool:
        live, node = self._situation.view.nodes.get(name), config.nodes.get(name)
        if live is None or node is None:
            return live is None
        layout = [node.get(key) for key in ("sockets", "corespersocket", "threadspercore")]
        return live.layout == layout and node_gres(live.gres) == node_gres(node.get("gres", ""))

    def _compare_own_gres(self, new: Files, nodes: Mapping[str, Node], needs: Needs) -> None:
        """Compare each node's own gres.conf with the new one, since in a hand-made cluster they may all differ."""
        configs: dict[str, Config] = {}
        for name, node in nodes.items():
            text = self._situation.surveys[node.host].foreign_gres if node.host in self._situation.surveys else None
            if text is None:
                continue
            if text not in configs:
                configs[text] = load({"gres.conf": text})
            if gres_signature(configs[text], name) != gres_signature(new.config, name):
                needs.idle[name] = "it changes its GPUs"
        needs.note(Level.RESTART_ALL, "the cluster is taken over")
