import base64
from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host.munge_key import fingerprint
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.plan import Plan
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.preflight import warnings_of
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.preparation import Key, hosts_to_prepare
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.situation import check_groups, misspelt_groups

from tests.unit.cluster.machines import A100, RTX, TWO_VENDORS, with_state
from tests.unit.cluster.site import KEY, Site, running

NEW_KEY = b"k" * 32


@pytest.fixture
def site():
    return Site(n1=A100, n2=RTX)


def refusal(site):
    with pytest.raises(GpuyardError) as error:
        site.plan()
    return str(error.value)


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        ({"slurm_compute": ["a"]}, "slurm_controller is empty"),
        ({"slurm_controller": ["a"], "slurm_compute": []}, "slurm_compute is empty"),
        ({"slurm_controller": ["a", "b"], "slurm_compute": ["a"]}, "slurm_controller has 2 hosts"),
    ],
)
def test_groups_that_make_no_cluster_are_named(groups, cause):
    with pytest.raises(GpuyardError, match=cause):
        check_groups(groups)


@pytest.mark.parametrize("name", ["slurm_logins", "slurm-login", "Slurm_Login", "slurm_logn"])
def test_a_misspelt_group_is_named_unless_its_hosts_are_in_the_right_one_too(name):
    groups = {"all": ["a", "b"], "slurm_compute": ["b"], "slurm_compute_a": ["b"], "slurm": ["c"], name: ["a"]}

    assert list(misspelt_groups(groups)) == [f"gpuyard does not know the group {name}, and slurm_login lacks its a."]
    assert not list(misspelt_groups({**groups, "slurm_login": ["a"]}))


@pytest.mark.parametrize(
    ("survey", "cause"),
    [
        ({"slurm_ids": [990, 990]}, "differing uids (64030 on head,n1; 990 on n2)"),
        ({"slurm_version": "22.05.8"}, "n2: its Slurm 22.05 is too far from the controller's 24.11"),
        ({"slurm_version": "25.05.1"}, "n2: its Slurm 25.05 is ahead of the controller's 24.11"),
        ({"slurm_version": None, "offered_version": "24.05.4"}, "would get differing Slurm releases"),
        ({"slurm_version": None, "offered_version": "21.08.5-2ubuntu1"}, "n2: Slurm 21.08 is too old"),
        ({"resolved": {"head": None}}, 'n2: the name "head" does not resolve'),
        ({"resolved": {"head": "127.0.1.1"}}, 'n2: the name "head" resolves to 127.0.1.1'),
        ({"hostname": "n1"}, 'n2: the host name "n1" is also that of n1'),
        ({"foreign": ["slurm.conf"]}, "n2: /etc/slurm/slurm.conf was not written by gpuyard"),
        ({"family": "", "system": "arch"}, "n2: arch is not a system"),
        ({"has_systemd": False}, "n2: systemd is not running"),
        ({"runs_jobs": True}, "n2: it runs jobs that this controller knows nothing of"),
        ({"hardware": {}}, "n2: no CPUs or memory found"),
    ],
)
def test_a_hosts_fault_is_named(site, survey, cause):
    site["n2"].survey = survey

    assert cause in refusal(site)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"slurm_compute_node_name": "n1"}, 'the node name "n1" is also that of n1'),
        ({"slurm_compute_node_name": "all"}, "Slurm reserves"),
        ({"slurm_compute_node_name": "a[1]"}, "slurm_compute_node_name"),
        ({"slurm_host_address": "a b"}, "is no host name or IP address"),
    ],
)
def test_a_name_that_slurm_cannot_use_is_refused(site, variables, cause):
    site["n2"].variables = variables

    assert cause in refusal(site)


@pytest.mark.parametrize(("ahead", "cause"), [(400, "400 s ahead of"), (-90, "90 s behind")])
def test_clock_skew_is_named(site, ahead, cause):
    site["n2"].ahead = ahead

    assert f"n2: its clock is {cause} the controller's" in refusal(site)


def test_a_slow_answer_is_no_clock_skew(site):
    situation = site.situation()
    slow = {name: replace(host, ahead=(-200, 200)) for name, host in situation.hosts.items()}

    assert Plan(replace(situation, hosts=slow)).rounds()


def test_all_faults_come_at_once_and_hosts_share_a_line(site):
    site["n1"].survey = site["n2"].survey = {"has_systemd": False, "resolved": {"head": None}}

    assert [line.partition(":")[0] for line in refusal(site).splitlines()] == ["n[1-2]", "n[1-2]"]


def test_a_cluster_wide_variable_on_one_host_is_refused(site):
    situation = site.situation()
    hosts = {**situation.hosts, "n2": replace(situation.hosts["n2"], shared={"slurm_partitions": "other"})}

    with pytest.raises(GpuyardError, match="n2: slurm_partitions is for the whole cluster"):
        Plan(replace(situation, hosts=hosts))


def test_a_dead_nodes_name_holds_nobody_up(site):
    site.run().unreachable = {"n2"}
    site["head"].survey = {"resolved": {"head": "127.0.1.1", "n1": "10.0.0.1", "n2": None}}

    assert site.plan().rounds() == []


def test_only_the_database_may_be_ahead(site):
    site.add("db", group="slurm_database")
    site["db"].survey = {"slurm_version": "25.05.1"}
    assert str(site.plan().drafter.release) == "24.11"

    site["db"].survey = {"slurm_version": "24.05.1"}
    assert "slurmdbd 24.05 does not serve the controller's Slurm 24.11" in refusal(site)


def test_a_cluster_in_mid_upgrade_is_managed_with_files_that_its_oldest_node_reads(site):
    site["head"].survey = {"slurm_version": "23.11.4"}
    site["n1"].survey = site["n2"].survey = {"slurm_version": "22.05.8"}

    keys = site.run().config.settings

    assert (keys["prologflags"], keys["slurmctldpidfile"]) == ("Alloc", "/run/slurmctld/slurmctld.pid")
    assert "differing Slurm releases, so the files are written for 22.05" in site.words()


def test_a_backup_controller_that_runs_no_slurmctld_is_refused(site):
    site.variables["slurm_conf_extra"] = {"SlurmctldHost": ["head", "n1"]}

    assert "n1: SlurmctldHost names it as a backup controller, but it runs no slurmctld" in refusal(site)


def test_a_host_whose_release_is_not_known_yet_holds_nobody_up(site):
    site["n2"].survey = {"slurm_version": None, "offered_version": None}
    site["n2"].variables = {"slurm_packages": {"compute": ["slurm-smd-slurmd"]}}

    assert "n2" in site.plan().goal.nodes


@pytest.mark.parametrize(
    ("machine", "support", "cause"),
    [
        (RTX, {"nvml": ["plugin"]}, "needs the vendor's library"),
        (RTX, {"nvml": ["library"]}, "needs Slurm's gpu_nvml.so"),
        (TWO_VENDORS, {"nvml": ["library", "plugin"], "rsmi": ["library", "plugin"]}, "this node has two"),
    ],
)
def test_autodetect_that_cannot_work_is_refused_early(machine, support, cause):
    site = Site(variables={"slurm_gres_autodetect": True}, n1=machine)
    site["n1"].survey = {"autodetect": support}

    assert cause in refusal(site)


def test_a_new_node_with_a_driverless_gpu_is_refused_until_accepted():
    site = Site(n1=with_state(RTX, 1, "driverless"))
    assert "0000:3b:00.0" in refusal(site)

    site.run(gpuyard_accept_hardware=["n1"])

    assert (site.nodes["n1"].gres, site.plan().rounds()) == ("gpu:rtx4090:1", [])


def test_users_with_differing_uids_draw_a_warning(site):
    site["n1"].survey, site["n2"].survey = {"local_users": {"ann": 1000}}, {"local_users": {"ann": 1001}}

    assert any('"ann" has differing uids (1000 on n1; 1001 on n2)' in each for each in warnings_of(site.situation()))


def test_a_running_cluster_keeps_its_name(site):
    site.run().variables["slurm_cluster_name"] = "other"

    assert 'the saved state is that of "gpuyard"' in refusal(site)


def test_a_key_is_generated_only_when_no_host_can_hold_one(site):
    for host in site.hosts.values():
        host.survey = {"key": None}
    assert site.plan().key == Key(None, "head")

    site.unreachable = {"n2"}
    assert "n2 may hold the cluster's" in refusal(site)

    site["n1"].survey = {}
    assert site.plan().key == Key(KEY, "n1")


def test_a_key_in_use_beats_one_that_a_package_made(site):
    site["head"].survey = site["n1"].survey = {"key": "fresh"}
    site["n2"].units = {"slurmd": ["active"]}

    assert site.plan().key == Key(KEY, "n2")


def test_the_recorded_key_beats_a_reinstalled_controllers(site):
    site.run()["head"].survey = {"key": "fresh"}

    assert site.plan().key == Key(KEY, "n1")


def test_a_new_key_waits_for_jobs_and_for_every_host():
    site = running(n1=A100, n2=RTX)
    site.variables["slurm_munge_key"] = base64.b64encode(NEW_KEY).decode()
    assert site.plan().key == Key(fingerprint(NEW_KEY), None)

    site.unreachable = {"n2"}
    assert "would cut off n2" in refusal(site)

    site.submit("n1")
    assert "n1: a new munge key would cut off running jobs" in refusal(site)


def test_the_roles_visit_only_hosts_whose_applied_state_no_longer_holds(site):
    key = Key(KEY, "head")
    for name, inputs in hosts_to_prepare(site.situation(), key).items():
        site[name].survey = {"applied": inputs}
    assert hosts_to_prepare(site.situation(), key) == {}

    site["n1"].survey["key"] = "other"
    site["n2"].variables = {"slurm_packages": {"compute": ["mine"]}}

    assert list(hosts_to_prepare(site.situation(), key)) == ["n1", "n2"]


def test_a_name_that_only_the_controllers_first_look_tried_is_reported():
    situation = Site(n1=A100).situation()
    survey = replace(situation.view.survey, resolved={"n1": None})

    with pytest.raises(GpuyardError, match='the name "n1" does not resolve'):
        Plan(replace(situation, view=replace(situation.view, survey=survey)))
