import contextlib
from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host import delivery
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.messages import steps_of
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.plan import Plan
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.cluster.machines import A100, A100_LESS_ONE, A100_SWAPPED, CPU, MIG, RTX, hardware
from tests.unit.cluster.site import Site, running

FOREIGN = {
    "slurm.conf": """ClusterName=legacy
SlurmctldHost=head
SlurmUser=slurm
SlurmctldPort=7000
StateSaveLocation=/srv/state
SelectType=select/cons_tres
GresTypes=gpu
NodeName=n1 CPUs=16 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 Gres=gpu:rtx4090:2
PartitionName=gpu Nodes=n1
""",
    "gres.conf": "Name=gpu Type=rtx4090 File=/dev/nvidia[0-1]\n",
}


def types(site):
    return {name: node.gres.split(":")[1] for name, node in site.nodes.items()}


def test_a_new_cluster_is_started_and_then_needs_nothing():
    site = Site(n1=A100, n2=CPU)
    assert "Because: the cluster is new." in site.words()

    assert site.run().restarted == ["n1", "n2"]
    assert site.words() == "Plan for Slurm 24.11: nothing to do."


def test_the_plan_starts_with_the_parts_that_go_and_come():
    site = Site(n1=A100, n2=A100)
    site.run()
    situation = site.situation()
    node = (["clock", "ssh_guard"], ["clock", "job_limits", "metrics"])
    parts = {"head": (["alerts", "clock"], ["clock"]), "n1": node, "n2": node}
    hosts = {
        name: replace(host, features_had=had, settings=replace(host.settings, features=dict.fromkeys(on, True)))
        for name, host in situation.hosts.items()
        for had, on in [parts[name]]
    }

    assert steps_of(Plan(replace(situation, hosts=hosts)), [], hosts)[:3] == [
        "Turn off ssh_guard on n[1-2].",
        "Turn off alerts on head.",
        "Turn on job_limits, metrics on n[1-2].",
    ]


def test_one_host_may_be_everything():
    site = Site()
    site["head"].machine, site.groups["slurm_compute"] = RTX, ["head"]

    assert (site.run(slurm_configless=True).restarted, site.plan().rounds()) == (["head"], [])
    assert site["head"].conf()


def test_the_plan_is_told_in_order():
    site = running("22.05.8", n1=A100, n2=RTX)
    site.submit("n1")
    site.variables["slurm_gres_gpu_type"] = "x"

    text = site.words()
    phrases = [
        "changes its GPUs",
        "Drain n2 first",
        "Drain n1 first (busy",
        "Stop slurmctld",
        "Restart slurmd",
        "Resume",
    ]

    assert sorted(phrases, key=text.index) == phrases


def test_idle_nodes_go_first_and_busy_ones_in_batches():
    site = running(**{f"n{number}": RTX for number in range(1, 6)})
    for name in ("n1", "n2", "n4"):
        site.submit(name)
    site.variables |= {"slurm_gres_gpu_type": "x", "gpuyard_drain_batch": 2}

    assert site.plan().rounds() == [["n3", "n5"], ["n1", "n2"], ["n4"]]
    site.run(jobs_end=True)
    assert [step.transition.files["slurm.conf"].count("rtx4090") for step in site.steps] == [1, 1, 0]
    assert (set(types(site).values()), site.drained, site.deferred) == ({"x"}, {}, [])


def test_a_node_that_stays_busy_keeps_its_gpus_and_goes_back_into_service():
    site = running(n1=A100, n2=RTX)
    site.submit("n1")

    site.run(slurm_gres_gpu_type="x")

    assert (types(site), site.drained) == ({"n1": "a100", "n2": "x"}, {})
    assert [each.split(",")[0] for each in site.deferred] == ["n1 was still busy after 600 s"]


def test_a_job_that_arrives_before_the_drain_defers_the_change():
    site = running(n1=A100)
    site.variables["slurm_gres_gpu_type"] = "x"
    [batch] = site.plan().rounds()
    site.submit("n1")
    site.drain(batch)

    site.apply(site.plan().step(batch))

    assert (types(site), site.drained) == ({"n1": "a100"}, {})


def test_a_busy_node_is_removed_only_once_it_is_idle():
    site = running(n1=A100, n2=RTX)
    site.submit("n2")
    site.remove("n2")

    assert "n2" in site.run().nodes and site.deferred
    assert "n2" not in site.run(jobs_end=True).nodes


def test_a_node_that_the_admin_set_down_can_be_removed():
    site = running(n1=A100, n2=RTX)
    site.take_out("n2", "dead board", ["DOWN", "NOT_RESPONDING"])
    site.remove("n2")

    assert (list(site.run().nodes), site.deferred) == (["n1"], [])


def test_a_node_that_becomes_a_login_host_stops_its_slurmd():
    site = running(n1=A100, n2=RTX)
    site.remove("n2")
    site.groups["slurm_login"] = ["n2"]

    assert site.run().steps[0].host_plans["n2"].slurmd == delivery.STOP
    assert site.plan().rounds() == []


def test_a_busy_node_waits_for_its_new_name():
    site = running(n1=A100)
    site.submit("n1")
    site["n1"].variables = {"slurm_compute_node_name": "gpu1"}

    assert list(site.run().nodes) == ["n1"]
    assert list(site.run(jobs_end=True).nodes) == ["gpu1"]


@pytest.mark.parametrize(
    ("job", "variables", "harm"),
    [
        ({}, {"slurm_partitions": [{"name": "other"}]}, 'Removing partition "gpu" would kill job 1'),
        ({"gres": ["gpu:a100"]}, {"slurm_gres_gpu_type": "x"}, "No node would offer gpu:a100"),
    ],
)
def test_a_change_that_costs_a_waiting_job_is_refused_before_any_drain(job, variables, harm):
    site = running(n1=A100)
    site.submit(**job)

    with pytest.raises(GpuyardError, match=harm):
        site.run(**variables)
    assert (site.drained, site.steps) == ({}, [])


def test_an_unreadable_queue_allows_only_harmless_changes():
    site = running(n1=A100)
    site["head"].units["slurmctld"] = ["enabled"]
    assert site.plan().step([]).needed

    site.variables["slurm_gres_gpu_type"] = "x"
    with pytest.raises(GpuyardError, match="nobody can tell whether this change would cost a job"):
        site.plan().step([])


@pytest.mark.parametrize("version", ["22.05.8", "24.11.5"])
def test_a_rollback_restores_the_files_and_the_records(version):
    site = running(version, n1=A100, n2=RTX)
    site.submit("n2")
    before = (site.stored, dict(site["n1"].disk), site.in_force)
    site.variables |= {"slurm_extra_files": {"new.conf": "x"}}
    site["n1"].variables = {"slurm_gres_gpu_type": "x"}
    site.add("n3", CPU)
    site.drain(["n1"])
    plan = site.plan()
    site.apply(plan.step(["n1"]), until="confirm")

    site.apply(plan.rollback())

    assert site.steps[-2].transition.reversible
    assert (site.stored, site["n1"].disk, site.in_force) == before
    assert (site.drained, site["n3"].units["slurmd"]) == ({}, [])


def test_a_rollback_leaves_an_accepted_loss_drained():
    site = running(n1=A100)
    site["n1"].machine = A100_LESS_ONE
    site.run().variables["gpuyard_accept_hardware"] = ["n1"]
    site.drain(["n1"])
    plan = site.plan()
    site.apply(plan.step(["n1"]), until="confirm")

    site.apply(plan.rollback())

    assert (site.nodes["n1"].gres, list(site.drained)) == ("gpu:a100:4", ["n1"])


def test_a_first_run_has_nothing_to_go_back_to():
    assert not Site(n1=A100).plan().step([]).transition.reversible


@pytest.mark.parametrize("undone", [False, True], ids=["same variables", "old variables"])
@pytest.mark.parametrize("stage", ["begin", "install", "confirm"])
def test_a_killed_run_is_finished_by_the_next(stage, undone):
    site = running(n1=A100, n2=RTX)
    site.submit("n2")
    site["n1"].variables = {"slurm_gres_gpu_type": "x"}
    site.drain(["n1"])
    site.apply(site.plan().step(["n1"]), until=stage)
    if undone:
        site["n1"].variables = {}

    assert "an earlier run did not finish" in site.words()
    assert site.run().restarted == ["n1", "n2"]
    assert (types(site)["n1"], site.drained, site.plan().rounds()) == ("a100" if undone else "x", {}, [])


def test_a_drain_that_a_killed_run_left_behind_is_ended():
    site = running(n1=A100)
    site.drain(["n1"])

    assert (site.run().drained, site.restarted) == ({}, [])


@pytest.fixture
def foreign():
    site = Site(variables={"slurm_takeover": True}, n1=RTX)
    site.start_by_hand(FOREIGN)
    return site


def test_a_takeover_keeps_the_name_the_state_the_ports_and_the_jobs(foreign):
    foreign.submit("n1")

    foreign.run()
    foreign.variables = {}
    keys = foreign.config.settings

    assert (keys["clustername"], keys["statesavelocation"], keys["slurmctldport"]) == ("legacy", "/srv/state", "7000")
    assert (foreign.deferred, foreign.plan().rounds()) == ([], [])


def test_a_takeover_that_renumbers_a_busy_nodes_gpus_is_refused(foreign):
    foreign["n1"].put({"gres.conf": "Name=gpu Type=rtx4090 File=/dev/nvidia[1,0]\n"})
    foreign.submit("n1")

    with pytest.raises(GpuyardError, match="n1 has to be idle"):
        foreign.run()
    assert foreign["head"].conf() == FOREIGN["slurm.conf"]


def test_a_takeover_drops_no_node_that_is_out_of_reach(foreign):
    foreign.add("n2", CPU)
    foreign.unreachable = {"n1"}

    with pytest.raises(GpuyardError, match="n1 is in the present slurm"):
        foreign.run()


def test_a_failed_takeover_gives_the_files_back(foreign):
    plan = foreign.plan()
    foreign.apply(plan.step([]), until="confirm")

    foreign.apply(plan.rollback())

    assert foreign["n1"].conf() == foreign["head"].conf() == FOREIGN["slurm.conf"]
    assert (foreign.stored.good, foreign.stored.pending, foreign.stored.original) == (None, [], None)


def test_a_killed_takeover_is_finished_with_what_it_inherits(foreign):
    foreign.apply(foreign.plan().step([]), until="begin")

    assert foreign.run().config.settings["statesavelocation"] == "/srv/state"
    assert foreign.plan().rounds() == []


NODES = st.sampled_from(["n1", "n2"])
EVENTS = st.one_of(
    st.tuples(st.just("machine"), NODES, st.sampled_from([A100, A100_LESS_ONE, A100_SWAPPED, MIG, CPU])),
    st.tuples(st.sampled_from(["job", "accept", "unreachable", "stop", "edit"]), NODES, st.none()),
    st.tuples(st.just("add"), st.just("n3"), st.just(RTX)),
    st.tuples(st.just("set"), st.sampled_from(["slurm_configless", "slurm_gres_shared"]), st.booleans()),
    st.tuples(st.just("set"), st.just("slurm_memory_percent"), st.sampled_from([80, 90])),
    st.tuples(st.just("set"), st.just("slurm_gres_gpu_type"), st.sampled_from(["gpu", "x"])),
)


def happen(site, kind, subject, value):
    if kind == "machine":
        site[subject].machine = value
    elif kind == "job" and subject not in site.drained:
        site.submit(subject, partition="all")
    elif kind == "accept":
        site.variables["gpuyard_accept_hardware"] = [subject]
    elif kind == "unreachable":
        site.unreachable.add(subject)
    elif kind == "stop":
        site[subject].units["slurmd"] = ["enabled"]
    elif kind == "edit":
        site[subject].put({"cgroup.conf": "# edited\n"})
    elif kind == "add" and subject not in site.hosts:
        site.add(subject, value)
    elif kind == "set":
        site.variables[subject] = value


@settings(max_examples=60)
@given(
    st.sampled_from(["22.05.8", "24.11.5"]), st.lists(st.lists(EVENTS, min_size=1, max_size=4), min_size=1, max_size=2)
)
def test_whatever_happened_a_second_run_has_nothing_to_do(version, history):
    site = running(version, {"slurm_partitions": [{"name": "all"}]}, n1=A100, n2=A100)
    for events in history:
        site.unreachable = set()
        for event in events:
            happen(site, *event)
        site.run(jobs_end=True)

        assert site.plan().rounds() == [], site.words()


@settings(max_examples=40)
@given(st.lists(EVENTS, min_size=1, max_size=5))
def test_whatever_happened_a_busy_node_keeps_its_gpus_and_its_layout(events):
    site = running(variables={"slurm_partitions": [{"name": "all"}]}, n1=A100, n2=A100)
    site.submit("n1", partition="all")

    def held():
        return site.nodes["n1"].gres, site.nodes["n1"].layout, [line.devices for line in site.config.gres_of("n1")]

    before = held()
    for event in events:
        happen(site, *event)
    with contextlib.suppress(GpuyardError):
        site.run()

    assert held() == before


@settings(max_examples=40)
@given(
    st.sampled_from([A100_LESS_ONE, A100_SWAPPED, MIG]),
    st.lists(EVENTS.filter(lambda e: e[0] != "machine"), max_size=4),
)
def test_whatever_happened_no_node_takes_jobs_on_a_description_that_is_untrue(machine, events):
    site = running(variables={"slurm_partitions": [{"name": "all"}]}, n1=A100, n2=A100)
    site["n1"].machine = machine
    for event in events:
        happen(site, *event)
    site.unreachable.discard("n1")

    site.run()

    written = [list(each) for line in site.config.gres_of("n1") for each in line.devices]
    assert "n1" in site.drained or written == [gpu.devices for gpu in hardware(machine).gpus]


def test_a_pending_job_whose_node_leaves_its_partition_is_warned_of():
    site = running(n1=RTX, n2=A100)
    site.submit(required_nodes=["n1"], gres=["gpu:rtx4090"])
    site.submit(gres=["gpu:a100"])
    site.variables["slurm_partitions"] = [{"name": "gpu", "nodes": ["n2"], "max_time": "1:00:00"}, {"name": "old"}]

    said = site.words()

    assert "1 pending job(s), such as 1," in said
    assert "partition gpu changes (" in said and "MaxTime, Nodes)" in said


def test_only_nodes_that_have_never_served_are_held_as_new():
    site = running(n1=A100)
    site.add("n2", A100)
    site.add("n3", A100)
    site["n3"].variables["gpuyard_verify"] = "never"

    assert "Keep users' jobs off n2 until the proof has passed there." in site.words()
    assert [step.transition.new for step in site.run().steps] == [["n2"]]
    # As when the controller has lost its record.
    site.stored = type(site.stored)()
    assert site.plan().whole.transition.new == []


def test_a_node_whose_gpus_change_is_held_before_it_is_resumed():
    site = running(n1=A100, n2=A100)
    site["n1"].variables["slurm_gres_gpu_type"] = "ampere"

    assert [step.transition.changed for step in site.run().steps] == [["n1"]]
