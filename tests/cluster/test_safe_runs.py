"""An admin's mistakes, each under a running job, on a cluster with a second partition and an extra file."""

import json

import pytest
import yaml

from tests.cluster.slurm import eventually
from tests.cluster.unchanged import nothing_changes

SITE = {
    "slurm_partitions": [{"name": "gpu"}, {"name": "long", "nodes": ["compute-01", "compute-03"]}],
    "slurm_extra_files": {"notes.conf": "# The admin's own.\n"},
}
YES = {"gpuyard_confirm": True}
RECORD = "/var/lib/gpuyard/cluster.json"


@pytest.fixture(scope="module")
def site(playbook, restored):
    def site(*options, **variables):
        return playbook(*options, variables=SITE | variables)

    assert site().code == 0
    return site


@pytest.fixture(scope="module")
def lasting_job(site, slurm):
    return slurm.start_job("--nodelist=compute-02 --gres=gpu:1")


@pytest.fixture(autouse=True)
def job(lasting_job):
    yield lasting_job
    lasting_job.assert_alive()


@pytest.fixture
def without(lab):
    """without(node) is a block in which the lab's inventory lacks that node."""
    path = lab.inventory / "hosts.yml"
    whole = path.read_text()

    def drop(group, node):
        for each in (group.get("children") or {}).values():
            drop(each or {}, node)
        (group.get("hosts") or {}).pop(node, None)

    def without(node):
        inventory = yaml.safe_load(whole)
        if node:
            drop({"children": inventory}, node)
        path.write_text(yaml.safe_dump(inventory))

    yield without
    path.write_text(whole)


def reserved(slurm):
    shown = slurm.sh("scontrol --oneliner show reservation").splitlines()
    pairs = [dict(word.partition("=")[::2] for word in line.split()) for line in shown if "ReservationName" in line]
    return {each["ReservationName"]: (each["Nodes"], each["Users"], each["EndTime"]) for each in pairs}


def test_half_an_inventory_changes_nothing_and_lists_what_would_go(playbook, lab, without):
    without("compute-03")

    with nothing_changes(lab):
        result = playbook()

    assert result.code != 0 and result.changed == 0
    for each in ("The node compute-03", "The partition long", "/etc/slurm/notes.conf", "-e gpuyard_confirm=true"):
        assert each in result.failure


def test_a_typo_on_one_host_and_a_missing_secret_stop_the_whole_run(site, lab, tmp_path):
    (tmp_path / "more.yml").write_text("all: {hosts: {compute-03: {gpuyard_ssh_gaurd: true}}}")
    change = {"slurm_conf_extra": {"KillWait": 41}}

    with nothing_changes(lab):
        typo = site("-i", tmp_path / "more.yml", **change)
        secret = site(gpuyard_alerts_slack="{{ vault_slack_webhook }}", **change)

    assert (
        "compute-03: gpuyard_ssh_gaurd is not a variable of gpuyard, but is close to gpuyard_ssh_guard" in typo.failure
    )
    assert "gpuyard_alerts_slack: 'vault_slack_webhook' is undefined" in secret.failure


@pytest.mark.every_release
def test_a_closed_partition_a_drain_and_reservations_outlast_a_nodes_removal_and_return(site, slurm, without):
    book = "scontrol create reservation StartTime=now+1day Duration=120 Users=alice Flags=OVERLAP"
    slurm.sh(f"{book} ReservationName=alone Nodes=compute-03 && {book} ReservationName=pair Nodes=compute-[01,03]")
    slurm.sh("scontrol update PartitionName=long State=DOWN")
    slurm.sh("scontrol update NodeName=compute-03 State=DRAIN Reason='RMA 1234'")
    waiting = slurm.sh("sbatch --parsable --partition=long --time=1 --output=/dev/null --wrap true", user="alice")
    before = reserved(slurm)
    try:
        without("compute-03")
        fewer = [{"name": "gpu"}, {"name": "long", "nodes": ["compute-01"]}]
        assert site(slurm_partitions=fewer, **YES).code == 0
        assert slurm.node("compute-03") == "" and "alone" not in reserved(slurm)

        without(None)
        assert site().code == 0

        eventually(lambda: slurm.node("compute-03") == "drained|RMA 1234")
        assert {name: each for name, each in reserved(slurm).items() if not name.startswith("gpuyard-hold")} == before
        assert slurm.sh("sinfo --noheader --partition=long --format=%a") == "down"
        assert slurm.sh(f"squeue --noheader --states=all --jobs={waiting} --format=%T") == "PENDING"
        assert json.loads(slurm.sh(f"cat {RECORD}"))["admin"] == {}
    finally:
        undo = f"scancel {waiting}; scontrol delete Reservation=alone; scontrol delete Reservation=pair; "
        slurm.lab.run("controller", undo + "scontrol update PartitionName=long State=UP")
        slurm.lab.run("controller", "scontrol update NodeName=compute-03 State=RESUME")
    eventually(lambda: slurm.in_service("compute-03"), 120)


def test_a_lost_record_is_rebuilt_and_a_lost_gpu_is_not_accepted_with_it(site, slurm):
    before = json.loads(slurm.sh(f"cat {RECORD}"))
    slurm.sh(f"rm {RECORD}")
    slurm.change_card("compute-01", 1, state="missing")
    try:
        result = site()

        assert result.code != 0 and "record is lost" in result.output and "the cluster is new" not in result.output
        assert slurm.node("compute-01").startswith("drained|gpuyard hardware: GPU")
        assert json.loads(slurm.sh(f"cat {RECORD}")) == before
    finally:
        slurm.change_card("compute-01", 1, state="ok")
    assert site().code == 0


def test_a_script_that_is_missing_or_cannot_run_is_refused(site, lab, slurm):
    slurm.sh("echo true > /opt/ctld.sh")

    with nothing_changes(lab):
        result = site(slurm_conf_extra={"Epilog": "/etc/slurm/epilgo.sh", "PrologSlurmctld": "/opt/ctld.sh"})

    assert "compute-[01-03]: Epilog names /etc/slurm/epilgo.sh, which does not exist" in result.failure
    assert "controller: PrologSlurmctld names /opt/ctld.sh, which is not executable" in result.failure


@pytest.mark.parametrize(
    "key",
    ["Epilog", *(pytest.param(key, marks=pytest.mark.slow) for key in ("Prolog", "TaskProlog", "PrologSlurmctld"))],
)
def test_a_script_that_fails_under_the_proofs_job_is_rolled_back(site, slurm, key):
    before = slurm.slurm_confs()
    files = SITE["slurm_extra_files"] | {"hook.sh": "#!/bin/sh\nexit 3\n"}

    result = site(slurm_conf_extra={key: "/etc/slurm/hook.sh"}, slurm_extra_files=files)

    assert "rolled back" in result.failure and "But with them" not in result.failure
    assert key[-6:].lower() in result.failure.lower()
    assert slurm.slurm_confs() == before
    eventually(lambda: all(map(slurm.in_service, ["compute-01", "compute-02", "compute-03"])))
    assert slurm.sh("srun --nodelist=compute-01 --gres=gpu:1 echo well", user="alice") == "well"
