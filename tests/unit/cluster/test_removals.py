"""What a run would take away is listed, and a variable that is nearly ours stops it."""

from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster import messages
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.plan import Plan
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import misspelt, specification
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.removals import removals_of
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.cluster.machines import A100
from tests.unit.cluster.site import Site, running

WHOLE = {
    "slurm_partitions": [{"name": "gpu", "options": {"AllowGroups": "research"}}, {"name": "long"}],
    "slurm_extra_files": {"job_submit.lua": "-- rules\n"},
    "slurm_conf_extra": {"PrivateData": "jobs", "KillWait": 45},
    "slurm_fair_use": {"debug_time": "0"},
    "slurm_job_scratch": "/scratch",
    "slurm_gres_shared": True,
    "gpuyard_alerts_slack": "https://slack.invalid/x",
}


@pytest.fixture
def site():
    site = Site(variables=WHOLE, n1=A100, n2=A100, n3=A100)
    site.groups["slurm_database"] = ["head"]
    return site.run()


def test_a_first_run_a_run_with_nothing_to_do_and_one_that_only_adds_or_changes_need_no_yes(site):
    assert Site(variables={"slurm_job_scratch": "/scratch"}, n1=A100).removals() == site.removals() == []
    site.add("n4", A100)
    site["n1"].variables = {"slurm_compute_node_name": "renamed"}
    site.variables |= {
        "slurm_conf_extra": {"PrivateData": "jobs,users"},
        "slurm_extra_files": {"job_submit.lua": "-\n"},
    }

    assert site.removals() == []


def test_half_an_inventory_lists_all_that_would_go(site):
    site.variables, site.groups = {}, {"slurm_controller": ["head"], "slurm_compute": ["n1"]}

    said = [each.partition(":")[0].partition(",")[0] for each in site.removals()]

    assert said == [
        "Accounting (the group slurm_database)",
        "Accounts' limits (slurm_fair_use)",
        "The feature gpuyard_alerts_slack",
        "The feature slurm_job_scratch",
        "Shared GPUs (slurm_gres_shared)",
        "The nodes n[2-3]",
        "The partition long",
        "The file /etc/slurm/job_submit.lua on every host",
        "PrivateData=jobs",
        "AllowGroups=research in the partition gpu",
    ]


def test_the_health_check_is_a_feature_too(site):
    site.variables["slurm_health_check_interval"] = 0

    assert site.removals() == ["The health check (slurm_health_check_interval)."]


def with_hosts(site, **changes):
    situation = site.situation()
    hosts = {name: replace(host, **changes) if name != "head" else host for name, host in situation.hosts.items()}
    return removals_of(Plan(replace(situation, hosts=hosts)), hosts)


def test_a_hosts_features_and_runtimes_are_listed_once_for_all_hosts(site):
    said = with_hosts(site, features_had=["ssh_guard"], runtimes_had=["apptainer"])

    assert said == [
        "n[1-3]: the feature ssh_guard: users can then log in to any node and use all of its GPUs "
        "(gpuyard_ssh_guard: true keeps it).",
        "n[1-3]: the container runtime apptainer (gpuyard_container_runtimes).",
    ]


def test_what_a_new_host_has_from_its_image_goes_unasked():
    assert with_hosts(Site(n1=A100), features_had=["job_hooks"], runtimes_had=["apptainer"]) == []


def test_the_guard_that_comes_with_users_keys_needs_a_yes_only_on_a_cluster_in_use(site):
    guarded = replace(site.situation().hosts["n1"].settings, features={"ssh_guard": {"by_default": True}})

    assert "gpuyard_ssh_guard: false" in with_hosts(site, settings=guarded)[-1]
    assert not any("guard" in each for each in with_hosts(site, settings=guarded, features_had=["ssh_guard"]))
    assert with_hosts(Site(n1=A100), settings=guarded) == []


def test_hosts_outside_a_limit_are_named():
    site = running(n1=A100, n2=A100, n3=A100)
    site.limit = ["n1"]

    controller, nodes = messages.undone(site.plan(), True)

    assert controller.startswith("head is outside --limit") and "but those of Slurm's files" in controller
    assert nodes.startswith("n[2-3] is outside --limit or out of reach, and gets none of this run's changes, not")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("gpuyard_ssh_gaurd", "gpuyard_ssh_guard"),
        ("gpuyrad_ssh_guard", "gpuyard_ssh_guard"),
        ("gpuyard_guard_ssh", "gpuyard_ssh_guard"),
        ("GPUYARD_SSH_GUARD", "gpuyard_ssh_guard"),
        ("gpuyard-ssh-guard", "gpuyard_ssh_guard"),
        ("gpuyard_fair_use", "slurm_fair_use"),
        ("slurm_partition", "slurm_partitions"),
        ("gpuyard_user", "gpuyard_users"),
    ],
)
def test_a_near_miss_is_an_error(typed, meant):
    with pytest.raises(GpuyardError, match=f"{typed} is not a variable of gpuyard, but is close to {meant}\\."):
        misspelt({typed: True})


@given(
    st.sampled_from(sorted(specification().keys() - {"packer_build"})),
    st.integers(0, 40),
    st.sampled_from(["", "q", "swap"]),
)
def test_any_one_slip_in_any_variable_is_an_error(name, at, slip):
    at %= len(name) - 1
    typed = name[:at] + (name[at + 1] + name[at] + name[at + 2 :] if slip == "swap" else slip + name[at + 1 :])

    if typed not in specification():
        with pytest.raises(GpuyardError):
            misspelt({typed: 1})


def test_the_variables_of_other_roles_and_the_admins_own_draw_at_most_a_warning():
    names = [
        "slurm_version",
        "slurm_user",
        "slurm_config",
        "slurm_partitions_gpu",
        "vault_slack_webhook",
        "slurmd_port",
    ]

    assert len(misspelt(dict.fromkeys([*names, "_gpuyard_users"]))) == 4
