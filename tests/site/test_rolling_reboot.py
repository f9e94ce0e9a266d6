"""The rolling reboot on real Slurm. A container ends where a machine would reboot, so these tests start it again."""

import contextlib
import threading

import pytest

from tests.cluster.slurm import eventually

pytestmark = pytest.mark.slow

NODES = ("compute-02", "compute-03")
SMALL = "--mem=50M --time=10"


@pytest.fixture
def roll(lab, slurm, playbook):
    """roll(*args, **variables) runs the playbook on NODES. `roll.booted` lists the boots, and `roll.dead` get none."""
    over = threading.Event()

    def firmware():
        while not over.wait(0.5):
            for node in set(NODES) - run.dead:
                if lab._container(node).status == "exited":
                    run.booted.append(node)
                    lab.restart(node)

    def run(*args, limit=NODES, **variables):
        return playbook("--limit", ",".join(limit), *args, name="playbooks/reboot.yml", variables=variables)

    run.booted, run.dead = [], set()
    thread = threading.Thread(target=firmware)
    thread.start()
    yield run
    run.dead.clear()
    eventually(lambda: all(lab._container(node).status == "running" for node in NODES))
    over.set()
    thread.join()
    for node in NODES:
        lab.run("controller", f"scontrol delete ReservationName=gpuyard-reboot-{node}")
        lab.run("controller", f"scontrol update NodeName={node} State=RESUME")
    slurm.sh("rm -f /var/lib/gpuyard/roll.json")


@contextlib.contextmanager
def job_on(slurm, node):
    job = slurm.start_job(f"--nodelist={node} {SMALL}")
    try:
        yield job
    finally:
        slurm.sh(f"scancel --quiet {job.id}")


def test_a_busy_node_keeps_its_job_and_the_next_run_goes_on_there(roll, slurm):
    with job_on(slurm, "compute-02") as job:
        first = roll(gpuyard_drain_timeout=1)

        assert first.code != 0 and f"compute-02 was not rebooted: it is still busy, with job {job.id}" in first.failure
        assert "1. compute-03, alone" in first.output and "Nodes: 1 passed" in first.output
        assert roll.booted == ["compute-03"]
        job.assert_alive()
        eventually(lambda: all(map(slurm.in_service, NODES)))
        job.end()

    slurm.sh("scontrol update NodeName=compute-02 State=DRAIN Reason='a fan is loud'")
    second = roll()

    assert second.code == 0 and roll.booted == ["compute-03", "compute-02"]
    assert slurm.node("compute-02") == "drained|a fan is loud"
    assert "gpuyard-reboot" not in slurm.sh("scontrol show reservation")


def test_a_failed_proof_keeps_users_off_the_node_and_stops_the_roll(roll, slurm):
    result = roll(gpuyard_verify_user="no-such-user")

    assert result.code != 0 and "compute-02 FAILED and stays drained" in result.failure
    assert roll.booted == ["compute-02"]
    assert slurm.node("compute-02").startswith("drained|gpuyard reboot: failed: it did not pass the proof")
    slurm.sh("/usr/local/libexec/gpuyard-node health", "compute-02")
    assert slurm.node("compute-02").startswith("drained|gpuyard reboot: ") and slurm.in_service("compute-03")
