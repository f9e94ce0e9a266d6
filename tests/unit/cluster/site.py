"""A cluster in memory: it gives the planner a Situation, and carries a Step out as the hosts would.

It models only what the planner can see. tests/cluster holds the same behaviour to real daemons.
"""

import functools
import json
from dataclasses import dataclass, field, replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.control import drains, transition
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.control.store import Stored
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.control.view import View, view_from_json
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host import delivery
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host.files import (
    CONF_DIR,
    CONFIGLESS_DROP_IN,
    NODE_FILE,
    digest,
    is_ours,
    signature,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host.survey import Survey
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.node.reasons import APPLY
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.config import MAIN_FILES, load
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.guard import conflicts
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.live import Job, NodeState, busy_nodes
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster import messages as words
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.host_plans import RESTARTS
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.plan import Plan
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import validated
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.removals import removals_of
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.settings import cluster_settings, host_settings
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.situation import Host, Inventory, Situation

from gpuyard.lab.simulation import Machine, device_files
from tests.unit.cluster.machines import facts

KEY = "fingerprint"
_RUNNING = ["active", "enabled"]


@functools.cache
def _validated(text):
    return validated(json.loads(text))


@dataclass
class Computer:
    machine: Machine | None = None
    variables: dict = field(default_factory=dict)
    # What a test puts in place of the survey's own fields.
    survey: dict = field(default_factory=dict)
    silent_tool: bool = False
    ahead: float = 0
    disk: dict = field(default_factory=dict)
    backup: dict = field(default_factory=dict)
    fetched: dict = field(default_factory=dict)
    units: dict = field(default_factory=dict)
    restart_owed: bool = False

    def conf(self, name="slurm.conf"):
        return self.disk.get(str(CONF_DIR / name), "")

    def confs(self):
        return {path.removeprefix(f"{CONF_DIR}/"): text for path, text in self.disk.items() if f"{CONF_DIR}/" in path}

    def put(self, files):
        if not is_ours(self.conf()):
            self.backup = dict(self.disk)
        merged = self.disk | {str(CONF_DIR / name): text for name, text in files.items()}
        self.disk = {path: text for path, text in merged.items() if text is not None}


class Site:
    """The controller is "head". Every other keyword is a compute node, with its machine."""

    def __init__(self, version="24.11.5", variables=None, **machines):
        self.version, self.variables = version, dict(variables or {})
        self.hosts = {"head": Computer(), **{name: Computer(each) for name, each in machines.items()}}
        self.groups = {"slurm_controller": ["head"], "slurm_compute": list(machines)}
        self.unreachable, self.limit = set(), None
        self.stored, self.in_force, self.nodes, self.jobs = Stored(), {}, {}, []
        # What the last run did.
        self.steps, self.restarted, self.deferred = [], [], []
        self._starts = 0

    def __getitem__(self, host):
        return self.hosts[host]

    @property
    def config(self):
        return load(self.in_force)

    @property
    def drained(self):
        return {name: node.reason for name, node in self.nodes.items() if node.drained}

    def add(self, host, machine=None, group="slurm_compute"):
        self.hosts[host] = Computer(machine)
        self.groups.setdefault(group, []).append(host)

    def remove(self, host):
        self.groups["slurm_compute"].remove(host)

    def submit(self, *nodes, partition="gpu", **request):
        self.jobs.append(
            Job(str(len(self.jobs) + 1), "RUNNING" if nodes else "PENDING", [partition], [*nodes], **request)
        )

    def take_out(self, node, reason, flags=("IDLE", "DRAIN")):
        self.nodes[node] = replace(self.nodes[node], flags=list(flags), reason=reason)

    def start_by_hand(self, files):
        """Make this a running cluster that someone else set up."""
        for host in self.hosts.values():
            host.put(files)
        self._start_slurmctld()
        for name in self.groups["slurm_compute"]:
            self._start_slurmd(name, name)

    def situation(self):
        names = {name: host.variables.get("slurm_compute_node_name") for name, host in self.hosts.items()}
        addresses = {name: host.variables.get("slurm_host_address") for name, host in self.hosts.items()}
        inventory = Inventory(
            {group: list(hosts) for group, hosts in self.groups.items()},
            {host: address for host, address in addresses.items() if address},
            {host: name for host, name in names.items() if name},
            limited=self.limit is not None,
        )
        hosts = {
            name: Host(self._survey(name), host_settings(self._variables(name)), (self[name].ahead, self[name].ahead))
            for name in inventory.hosts
            if name not in self.unreachable and name in (self.limit or [name])
        }
        on_disk = self._read_by_slurm()
        beside = {name: text for name, text in self["head"].confs().items() if name not in MAIN_FILES}
        view = View(self._survey("head"), self.stored, on_disk=on_disk or {"slurm.conf": ""}, beside=beside)
        if "active" in self["head"].units.get("slurmctld", ()):
            defaults = {"slurmctldport": "6817", "slurmdport": "6818"}
            view = replace(view, partitions=dict.fromkeys(self.config.partitions, "UP"))
            view = replace(
                view, answers=True, nodes=self.nodes, jobs=self.jobs, settings=defaults | self.config.settings
            )
        elif self.in_force:
            view = replace(view, jobs=None)
        variables = self._variables("head")
        settings = cluster_settings(variables, self.groups)
        return Situation(inventory, settings, view_from_json(view.to_json()), hosts, variables=variables)

    def plan(self):
        return Plan(self.situation())

    def words(self):
        plan = self.plan()
        return "\n".join([words.format_plan(plan, words.steps_of(plan, plan.rounds(), ())), *words.notices(plan)])

    def removals(self):
        return removals_of(self.plan(), self.situation().hosts)

    def run(self, jobs_end=False, **variables):
        """Do what site.yml does. With `jobs_end`, the jobs of a drained node end within the time limit."""
        self.variables |= variables
        self.steps, self.restarted, self.deferred = [], [], []
        for batch in self.plan().rounds():
            self.drain(batch)
            if jobs_end:
                self.jobs = [job for job in self.jobs if set(batch).isdisjoint(job.nodes)]
            plan = self.plan()
            step = plan.step(batch)
            self.deferred += words.unfinished(plan, batch)
            self.apply(step)
        self.variables.pop("gpuyard_accept_hardware", None)
        return self

    def drain(self, batch):
        for name in batch:
            if not self.nodes[name].out_by_admin:
                self.take_out(name, APPLY + "waiting")

    def apply(self, step, until="settle"):
        """`until` is the last stage that the run lives to see: begin, install, confirm or settle."""
        self.steps.append(step)
        change = transition.transition_from_json(step.transition.to_json())
        stages = {"begin": self._begin, "install": self._install, "confirm": self._confirm, "settle": self._settle}
        for name, stage in stages.items():
            stage(change, step.host_plans)
            if name == until:
                return

    def _begin(self, change, host_plans):
        assert not conflicts(self.jobs, change.demands)
        if change.rebuilt and not (self.stored.good or self.stored.pending):
            self.stored = Stored(**change.rebuilt)
        if change.slurmctld != transition.KEEP:
            pending = [*(each for each in self.stored.pending if each != change.files), change.files]
            self.stored = replace(self.stored, pending=pending, original=self.stored.original or change.original)
        self._hold(change)
        self._give_files("head", change, {}, change.from_backup)

    def _install(self, change, host_plans):
        for name, host_plan in host_plans.items():
            self._give_files(name, change, host_plan.own_files, host_plan.from_backup)
            self[name].restart_owed |= host_plan.slurmd not in (delivery.KEEP, delivery.RELOAD, delivery.STOP)
            if host_plan.slurmd == delivery.STOP:
                self[name].units["slurmd"] = []

    def _confirm(self, change, host_plans):
        if change.slurmctld != transition.KEEP:
            self._start_slurmctld()
        for name, host_plan in host_plans.items():
            if host_plan.slurmd in RESTARTS:
                self._start_slurmd(name, host_plan.node)
                self.restarted.append(name)
            elif host_plan.slurmd == delivery.RELOAD:
                self._read_files(name, host_plan.node)

    def _settle(self, change, host_plans):
        self.stored = change.outcome
        self._hold(change)
        for name in change.release:
            if name in self.nodes and drains.is_ours_to_resume(self.nodes[name]):
                self.take_out(name, "", ["IDLE"])

    def _hold(self, change):
        for name, reason in change.hold.items():
            if name in self.nodes and drains.needs_holding(self.nodes[name], reason):
                self.take_out(name, reason)

    def _give_files(self, host, change, own_files, from_backup):
        if from_backup:
            self[host].disk = dict(self[host].backup or self[host].disk)
        else:
            self[host].put({**dict.fromkeys(change.obsolete), **change.files, **own_files})

    def _read_by_slurm(self):
        confs = self["head"].confs()
        included = [line.value.removeprefix(f"{CONF_DIR}/") for line in load(confs).includes]
        return {name: text for name, text in confs.items() if name in (*MAIN_FILES, *included, "topology.conf")}

    def _start_slurmctld(self):
        self["head"].units["slurmctld"] = _RUNNING
        self.in_force = self._read_by_slurm()
        defined = self.config.nodes
        assert busy_nodes(self.jobs) <= defined.keys(), "a job lost its node"
        self.nodes = {
            name: replace(
                self.nodes.get(name, NodeState(["IDLE"])),
                gres=keys.get("gres", ""),
                layout=[keys.get(key, "1") for key in ("sockets", "corespersocket", "threadspercore")],
            )
            for name, keys in defined.items()
        }

    def _start_slurmd(self, host, node):
        self._read_files(host, node)
        self._starts += 1
        self[host].units["slurmd"], self[host].restart_owed = _RUNNING, False
        self.nodes[node] = replace(self.nodes[node], started=f"start {self._starts}")

    def _read_files(self, host, node):
        wanted = {path for line in self.config.gres_of(node) for devices in line.devices for path in devices}
        assert wanted <= device_files(self[host].machine).keys(), f"slurmd on {host} exits: a device file is missing"
        if str(CONFIGLESS_DROP_IN) in self[host].disk:
            self[host].fetched = dict(self.in_force)

    def _variables(self, host):
        return _validated(json.dumps(self.variables | self[host].variables))

    def _survey(self, name):
        host = self[name]
        computes = name in self.groups["slurm_compute"]
        foreign = not is_ours(host.conf())
        survey = Survey(
            hostname=name,
            slurm_version=self.version,
            slurm_ids=[64030, 64030],
            key=KEY,
            units=dict(host.units),
            signatures={path: signature(text) for path, text in host.disk.items()},
            fetched={each: digest(host.fetched.get(each, "")) for each in MAIN_FILES},
            cluster_name=load({"slurm.conf": host.conf()}).settings.get("clustername"),
            foreign=["slurm.conf"] * foreign,
            foreign_gres=host.conf("gres.conf") if foreign else None,
            restart_owed=host.restart_owed,
            own_record=json.loads(host.disk.get(str(NODE_FILE), "null")),
            runs_jobs=host.variables.get("slurm_compute_node_name", name) in busy_nodes(self.jobs),
            hardware=facts(host.machine, host.silent_tool) if computes else None,
            devices=list(device_files(host.machine)) if host.machine else [],
        )
        return replace(survey, **host.survey)


def running(version="24.11.5", variables=None, **machines):
    return Site(version, variables, **machines).run()
