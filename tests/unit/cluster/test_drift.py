from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.control.transition import RECONFIGURE
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.node.reasons import HARDWARE, HEALTH
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from tests.unit.cluster.machines import A100, A100_LESS_ONE, A100_SWAPPED, CPU, MIG, RTX, facts, with_state
from tests.unit.cluster.site import running

EDIT = {"slurm_conf_extra": {"KillWait": 31}}


@pytest.fixture
def site():
    return running(n1=A100, n2=RTX)


def first_device(site):
    return site.config.gres_of("n1")[0].devices[0][0]


@pytest.mark.parametrize("state", ["missing", "fallen", "driverless"])
def test_a_lost_gpu_drains_its_node_with_the_address_until_it_is_mended(site, state):
    before = site.in_force
    site["n1"].machine = with_state(A100, 3, state)

    site.run()

    assert list(site.drained) == ["n1"] and "0000:81:00.0" in site.drained["n1"]
    assert (site.in_force, site.restarted, site.plan().rounds()) == (before, [], [])
    assert "gpuyard_accept_hardware=n1" in site.words()

    site["n1"].machine = A100
    assert site.run().drained == {}


def test_an_accepted_loss_goes_back_into_service_with_fewer_gpus(site):
    site["n1"].machine = A100_LESS_ONE

    site.run().run(gpuyard_accept_hardware=["n1"])

    assert (site.nodes["n1"].gres, site.drained, site.plan().rounds()) == ("gpu:a100:3", {}, [])


def test_an_accepted_loss_stays_drained_while_its_change_has_to_wait(site):
    site.submit("n1")
    site["n1"].machine = A100_LESS_ONE

    site.run().run(gpuyard_accept_hardware=["n1"])

    assert site.nodes["n1"].gres == "gpu:a100:4"
    assert site.drained.get("n1", "").startswith(HARDWARE)


def test_a_new_name_does_not_hide_a_loss(site):
    site["n1"].machine, site["n1"].variables = A100_LESS_ONE, {"slurm_compute_node_name": "gpu1"}

    assert "0000:81:00.0" in " ".join(site.run().drained.values())


@pytest.mark.parametrize("version", ["22.05.8", "24.11.5"])
def test_a_busy_slurmd_without_its_device_file_is_neither_restarted_nor_reconfigured(version):
    site = running(version, n1=A100)
    site.submit("n1")
    site["n1"].machine = A100_LESS_ONE
    site.add("n2", RTX)

    [step] = site.run().steps

    assert step.transition.slurmctld != RECONFIGURE and site.restarted == ["n2"]
    assert site.plan().rounds() == []

    site["n1"].machine = A100
    assert (site.run().restarted, site.drained) == (["n1"], {})


def test_moved_minors_are_rewritten_on_that_node_alone(site):
    site["n1"].machine = A100_SWAPPED

    site.run()

    assert (first_device(site), site.restarted, site.drained) == ("/dev/nvidia1", ["n1"], {})


def test_moved_minors_keep_a_busy_node_drained_until_they_are_rewritten(site):
    site.submit("n1")
    site["n1"].machine = A100_SWAPPED

    site.run()

    assert first_device(site) == "/dev/nvidia0" and "/dev/nvidia0 was 0000:18:00.0" in site.drained["n1"]
    assert site.run(jobs_end=True).drained == {} and first_device(site) == "/dev/nvidia1"


def test_a_configless_cluster_is_settled_after_one_nodes_minors_moved():
    site = running(variables={"slurm_configless": True}, n1=A100, n2=RTX)
    site["n1"].machine = A100_SWAPPED

    assert site.run().run().restarted == []
    assert site["n2"].conf() == "" and site["n2"].fetched == site.in_force


def test_a_gpu_that_slurm_does_not_get_may_go():
    site = running(variables={"slurm_gres_gpu_devices": [{"device_file": "/dev/nvidia[0-2]"}]}, n1=A100)
    site["n1"].machine = A100_LESS_ONE

    assert (site.run().drained, site.restarted) == ({}, [])


def test_a_gained_gpu_needs_no_acceptance():
    site = running(n1=A100_LESS_ONE)
    site["n1"].machine = A100

    assert (site.run().nodes["n1"].gres, site.drained) == ("gpu:a100:4", {})


@pytest.mark.parametrize("memory", [16380, 16000, 16900])
def test_memory_that_moves_a_little_changes_nothing(site, memory):
    site["n1"].survey = {"hardware": facts(A100) | {"memory_mib": memory}}

    assert site.plan().rounds() == []


def test_lost_memory_and_cpus_drain_the_node(site):
    site["n1"].machine = replace(A100, memory_mib=8192, cores=2)

    assert "8 of 16 CPUs are left; 8192 of 16384 MiB" in site.run().drained["n1"]


@pytest.mark.parametrize("machine", [A100, MIG], ids=["whole", "mig"])
def test_a_silent_nvidia_smi_changes_no_file(machine):
    site = running(n1=machine)
    before = site.in_force
    site["n1"].silent_tool = True

    assert (site.run().in_force, site.restarted) == (before, [])


def test_a_link_that_is_down_changes_no_file(site):
    site["n1"].machine = with_state(A100, 0, "nvlink_down")

    assert site.plan().rounds() == []


@pytest.mark.parametrize("reason", ["fan swap", HEALTH + "uncorrectable ECC"])
def test_other_drains_outlive_a_change_of_the_node(site, reason):
    site.take_out("n1", reason)

    site.apply(site.plan().whole)
    site.run(slurm_conf_extra={"SlurmdPort": 7000})

    assert "n1" in site.restarted and site.drained == {"n1": reason}


def test_an_admins_reason_is_kept_over_a_lost_gpu(site):
    site.take_out("n1", "fan swap")
    site["n1"].machine = A100_LESS_ONE

    assert (site.run().drained, site.plan().rounds()) == ({"n1": "fan swap"}, [])


@pytest.mark.parametrize("away", [{"unreachable": {"n2"}}, {"limit": ["head", "n1"]}, {"limit": ["n1"]}], ids=str)
def test_a_host_out_of_reach_stays_is_reported_as_stale_and_catches_up(site, away):
    vars(site).update(away)

    site.run(**EDIT)

    assert "n2" in site.nodes and site["head"].conf() == site["n1"].conf() != site["n2"].conf()
    assert "stale slurm.conf: n2." in site.words() and site.plan().rounds() == []

    site.unreachable, site.limit = set(), None
    assert site.run().restarted == ["n2"] and site["n2"].conf() == site["head"].conf()
    assert "stale" not in site.words()


def test_a_busy_node_out_of_reach_is_not_told_to_reconfigure(site):
    site.submit("n2")
    site.unreachable = {"n2"}

    assert site.run(**EDIT).steps[0].transition.slurmctld != RECONFIGURE


def test_a_limit_removes_no_node(site):
    site.remove("n2")
    site.limit = ["head", "n1"]
    assert "n2" in site.run().nodes

    site.limit = None
    assert "n2 leaves the cluster" in site.words()
    assert "n2" not in site.run().nodes


def test_an_unreachable_node_that_a_killed_run_added_is_not_removed(site):
    site.add("n3", CPU)
    site.apply(site.plan().step([]), until="confirm")
    site.unreachable = {"n3"}

    try:
        site.run()
    except GpuyardError as refusal:
        assert "n3" in str(refusal)
    assert "n3" in site.nodes


def test_a_node_that_was_never_reached_is_reported(site):
    site.add("n3", CPU)
    site.unreachable = {"n3"}

    assert "not part of the cluster yet: n3" in site.words()


def test_an_edited_file_and_a_stopped_daemon_are_repaired_on_their_hosts_alone():
    site = running(n1=A100, n2=RTX, n3=CPU)
    site["n1"].put({"cgroup.conf": "ConstrainDevices=no\n"})
    site["n2"].units["slurmd"] = ["enabled"]

    assert site.run().restarted == ["n1", "n2"]
    assert site["n1"].conf("cgroup.conf") == site.in_force["cgroup.conf"]


def test_a_partition_that_was_added_by_hand_is_not_removed_under_its_job(site):
    site["head"].put({"slurm.conf": site["head"].conf() + "PartitionName=extra Nodes=n1\n"})
    site.submit("n1", partition="extra")

    with pytest.raises(GpuyardError, match='Removing partition "extra" would kill job 1'):
        site.run()


def test_a_deleted_slurm_conf_comes_back_without_a_drain(site):
    site.submit("n1")
    site["head"].put({"slurm.conf": None})

    assert site.plan().rounds() == [[]]
    assert site.run()["head"].conf() == site["n1"].conf()


def test_a_driverless_gpu_is_not_accepted_by_having_been_left_out_before():
    site = running(variables={"slurm_gres_enabled": False}, n1=with_state(RTX, 1, "driverless"))

    try:
        site.run(slurm_gres_enabled=True)
    except GpuyardError as refusal:
        assert "0000:3b:00.0" in str(refusal)
    else:
        # The proof fails on any problem that the record does not list.
        assert site.stored.nodes["n1"]["hardware"]["problems"] == []


def test_a_listed_gpu_that_fell_off_the_bus_is_not_put_into_service():
    listed = {"slurm_gres_gpu_devices": [{"device_file": "/dev/nvidia[0-1]", "type": "rtx4090"}]}

    with pytest.raises(GpuyardError, match=r"0000:3b:00\.0"):
        running(variables=listed, n1=with_state(RTX, 1, "fallen"))


def test_a_topology_that_the_admin_keeps_by_hand_is_checked_and_left_alone():
    site = running(n1=A100)
    site["head"].put({"topology.conf": "SwitchName=s Nodes=n1\n"})

    site.run(slurm_conf_extra={"TopologyPlugin": "topology/tree"})

    assert (site.plan().rounds(), site.removals(), site["n1"].conf("topology.conf")) == ([], [], "")
    site["head"].put({"topology.conf": "Bad=1\n"})
    with pytest.raises(GpuyardError, match=r"topology\.conf"):
        site.plan()
