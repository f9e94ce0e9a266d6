"""Hold, test, release: with users' jobs waiting, none starts on a node that has shown a fault or has not passed."""

import dataclasses
import json
import time

import pytest

from gpuyard.lab.cluster import USER
from gpuyard.lab.simulation import Card, Machine
from tests.cluster.slurm import Job, eventually

pytestmark = pytest.mark.usefixtures("restored")

VERIFY = "playbooks/verify.yml"
ROOT = "/var/lib/gpuyard-lab/root"
HEALTH = "/usr/local/libexec/gpuyard-health"
LOAD = "/usr/local/libexec/gpuyard-load"
NODES = ("compute-01", "compute-02", "compute-03")
# The node with four cards, and the second of them.
NODE, CARD = "compute-02", "GPU 0000:3b:00.0"

CARD_FAULTS = {
    "xid": "had Xid 119",
    "needs_reset": "needs a reset",
    "fallen": "has fallen off the bus",
    "ecc": "has uncorrectable ECC errors",
    "remap_pending": "has failed memory that awaits remapping",
    "remap_failed": "could not remap",
    "sram": "has passed its threshold",
    "throttled": "is slowed by heat",
    "power_brake": "is slowed by its power brake",
    "narrow": "has a PCIe link",
    "nvlink_down": "has NVLink down",
    "off_fabric": "has not joined the NVLink fabric",
}
HOST_FAULTS = {
    "full_disk": "is full",
    "lost_mount": "is not mounted",
    "fabric_manager": "Fabric Manager",
    "sxid": "SXid",
}


@pytest.fixture(scope="module", autouse=True)
def sound(lab, restored):
    return {node: lab.machine(node) for node in NODES}


@pytest.fixture(autouse=True)
def mended(lab, slurm, sound):
    """Every test leaves the three nodes passed and in service, which the controller has to bring about by itself."""
    yield
    slurm.cancel_all()
    for node in NODES:
        if lab.machine(node) != sound[node] or not slurm.in_service(node):
            mend(slurm, node, sound[node])
    eventually(
        lambda: all(standing(slurm, node)["state"] == "passed" and slurm.in_service(node) for node in NODES), 120
    )


def mend(slurm, node, machine):
    slurm.lab.set_machine(node, machine)
    slurm.sh(HEALTH, node)
    slurm.lab.run("controller", f"scontrol update NodeName={node} State=RESUME")
    if standing(slurm, node)["state"] == "failed" and not standing(slurm, node)["held"]:
        # A new start of slurmd is the sign of a repair that spares the wait for the next attempt.
        slurm.sh("systemctl restart slurmd", node)


def standing(slurm, node):
    return json.loads(slurm.sh(f"cat /var/lib/gpuyard/proofs/{node}.json"))


def edit_standing(slurm, node, statement):
    path = f"/var/lib/gpuyard/proofs/{node}.json"
    code = f"import json; kept = json.load(open('{path}')); {statement}; json.dump(kept, open('{path}', 'w'))"
    slurm.sh(f'flock /var/lib/gpuyard/.proof.flock python3 -c "{code}"')


def waiting_job(slurm, options, script="date +%s.%N > start-$SLURM_JOB_ID"):
    return Job(slurm, slurm.sh(f"sbatch --parsable --output=/dev/null {options} --wrap '{script}'", user=USER))


def assert_kept_waiting(slurm, *jobs):
    """A job of the lowest priority that has come and gone shows that the scheduler has looked at these."""
    slurm.sh("srun --nice=1000 --nodelist=compute-03 --mem=10M true", user=USER)
    assert [job.state for job in jobs] == ["PENDING"] * len(jobs)


def assert_started_after_the_pass(slurm, job, node):
    eventually(lambda: job.state == "COMPLETED")
    passed = max(each["at"] for each in standing(slurm, node)["gpus"].values())
    assert float(slurm.sh(f"cat start-{job.id}", user=USER)) > passed


def with_card(machine, index, state):
    cards = [dataclasses.replace(card, state=state) if at == index else card for at, card in enumerate(machine.cards)]
    return dataclasses.replace(machine, cards=tuple(cards))


def test_each_fault_of_a_serving_node_fails_the_run_and_a_mended_node_returns_only_after_a_pass(playbook, slurm, sound):
    blocker = slurm.start_job(f"--nodelist={NODE} --mem=10M")
    waiting = waiting_job(slurm, f"--nodelist={NODE} --exclusive --gres=gpu:4")
    faults = [(with_card(sound[NODE], 1, state), f"{CARD} {words}") for state, words in CARD_FAULTS.items()]
    faults += [(dataclasses.replace(sound[NODE], faults=(fault,)), words) for fault, words in HOST_FAULTS.items()]

    for machine, words in faults:
        slurm.lab.set_machine(NODE, machine)
        assert words in playbook(f"--limit={NODE}", name=VERIFY).failure
        assert slurm.node(NODE).startswith("drain") and words in slurm.node(NODE)
        if machine is faults[0][0]:
            blocker.end()
    assert_kept_waiting(slurm, waiting)

    slurm.lab.set_machine(NODE, sound[NODE])
    slurm.sh(HEALTH, NODE)
    assert_started_after_the_pass(slurm, waiting, NODE)


@pytest.mark.parametrize(("state", "words"), [("slow", "is slow"), ("miscomputing", "gave ")])
def test_a_card_that_fails_under_load_stays_failed_through_a_busy_moment_and_a_reboot(
    playbook, slurm, sound, state, words
):
    blocker = slurm.start_job(f"--nodelist={NODE} --gres=gpu:1")
    waiting = waiting_job(slurm, f"--nodelist={NODE} --gres=gpu:4")
    slurm.change_card(NODE, 1, state=state)

    assert f"{NODE}: {CARD} {words}" in playbook(f"--limit={NODE}", name=VERIFY).failure
    assert slurm.node(NODE).startswith("draining|gpuyard proof: ")
    blocker.end()
    assert f"{NODE}: {CARD} {words}" in playbook("--limit=compute-03", name=VERIFY).failure

    # This is what `scontrol reboot nextstate=RESUME` ends with.
    slurm.sh(f"scontrol update NodeName={NODE} State=RESUME")
    eventually(lambda: slurm.node(NODE).startswith("drained|gpuyard proof: "))
    assert_kept_waiting(slurm, waiting)

    slurm.lab.set_machine(NODE, sound[NODE])
    slurm.lab.restart(NODE)
    assert_started_after_the_pass(slurm, waiting, NODE)


def test_no_waiting_job_starts_on_a_new_node_before_it_has_passed(playbook, slurm, lab):
    quiet = [state for state in CARD_FAULTS if state not in ("fallen", "needs_reset")]
    machines = {
        # Slurm numbers these four slices by type, and not card by card.
        "new-sound": Machine((Card("a100", mig=("3g.20gb", "2g.10gb")),) * 2),
        "new-load": Machine((Card("a100"), Card("a100", state="slow"), Card("a100", state="miscomputing"))),
        "new-cards": Machine(tuple(Card("h100", state=state) for state in quiet[:8])),
        "new-host": Machine(
            (Card("h100"),) * 2 + tuple(Card("h100", state=each) for each in quiet[8:]), faults=tuple(HOST_FAULTS)
        ),
    }
    blockers = [slurm.start_job(f"--nodelist={node} --gres=gpu:{len(lab.machine(node).cards)}") for node in NODES]
    record = "echo $SLURMD_NODENAME $(date +%s.%N) > start-$SLURM_JOB_ID; sleep 999"
    queue = [waiting_job(slurm, "--gres=gpu:1", record) for _ in range(6)]
    try:
        for name, machine in machines.items():
            lab.add_node(name, dataclasses.replace(machine, memory_mib=4096))

        result = playbook()

        lines = {name: result.failure.partition(f"{name}: ")[2].partition(" new-")[0] for name in machines}
        assert f"{CARD} is slow" in lines["new-load"] and "GPU 0000:5e:00.0 gave " in lines["new-load"]
        for state in quiet:
            assert state == "nvlink_down" or CARD_FAULTS[state] in lines["new-cards"] + lines["new-host"]
        assert all(words in lines["new-host"] for words in [*HOST_FAULTS.values(), "NVLink"])
        assert "Nodes: 4 passed, 3 failed" in result.output
        assert all(slurm.node(name).startswith("drained|gpuyard ") for name in machines if name != "new-sound")
        node, start = eventually(lambda: lab.run("controller", f"cat start-{queue[0].id}", USER).stdout).split()
        assert node == "new-sound" and float(start) > max(each["at"] for each in standing(slurm, node)["gpus"].values())
        assert_kept_waiting(slurm, *queue[4:])
        blockers[0].assert_alive()
    finally:
        slurm.cancel_all()
        for name in machines.keys() & set(lab.nodes()):
            lab.remove_node(name)
        assert playbook(variables={"gpuyard_confirm": True}).code == 0
    assert "gpuyard-" not in slurm.sh("scontrol show reservation")


def test_fatal_xids_drain_two_nodes_of_three_as_they_are_logged(slurm, sound):
    for node in NODES[:2]:
        slurm.sh(f"echo 'NVRM: Xid (PCI:0000:18:00): 48, pid=1, DBE' >> {ROOT}/kernel.log", node)

    eventually(lambda: all("GPU 0000:18:00.0 had Xid 48" in slurm.node(node) for node in NODES[:2]))
    assert slurm.in_service(NODES[2])


def test_a_test_that_fails_on_every_node_is_capped(playbook, slurm, sound):
    for node in NODES:
        slurm.set_cards(node, [dataclasses.replace(card, state="slow") for card in sound[node].cards])

    result = playbook(name=VERIFY)

    assert "Nodes: 0 passed, 3 failed" in result.output and result.failure.count("STILL IN SERVICE") == 2
    assert sum(map(slurm.in_service, NODES)) == 2


@pytest.fixture
def only_the_prolog_checks(slurm):
    """Slurm's own round of the health check could drain compute-03 before a job gets there."""
    slurm.sh(f"chmod -x {HEALTH}", "compute-03")
    yield
    slurm.sh(f"chmod +x {HEALTH}", "compute-03")


def test_the_prolog_stops_a_job_for_its_own_cards_fault_and_the_job_goes_elsewhere(slurm, only_the_prolog_checks):
    slurm.change_card("compute-03", 0, state="remap_failed")
    job = waiting_job(slurm, "--no-requeue --nodelist=compute-03 --gres=gpu:1", "hostname >> ran-$SLURM_JOB_ID")

    eventually(lambda: "could not remap" in slurm.node("compute-03") and job.state == "PENDING")
    assert "did not start this job on compute-03: GPU 0000:18:00.0" in slurm.sh(f"scontrol show job {job.id}")
    slurm.sh(f"scontrol update JobId={job.id} ReqNodeList=")
    slurm.start_again(job.id)

    eventually(lambda: job.state == "COMPLETED")
    assert slurm.sh(f"cat ran-{job.id}", user=USER) in NODES[:2]


def test_srun_is_told_why_the_prolog_stopped_it(slurm, lab, only_the_prolog_checks):
    slurm.change_card("compute-03", 0, state="remap_failed")

    told = lab.run("controller", "srun --immediate=20 --gres=gpu:h100:1 echo STARTED", USER)

    assert not told.ok and "STARTED" not in told.stdout and "GPU 0000:18:00.0 could not remap" in told.stderr


def test_a_node_that_an_admin_has_taken_out_is_proven_and_stays_out(playbook, slurm):
    slurm.sh("scontrol update NodeName=compute-01,compute-02 State=DRAIN Reason='new fans'")
    terms = "StartTime=now Duration=60 Flags=MAINT,IGNORE_JOBS Users=root Nodes=compute-03"
    slurm.sh(f"scontrol create reservation ReservationName=window {terms}")
    waiting = [waiting_job(slurm, f"--nodelist={node} --time=5 --gres=gpu:1") for node in NODES]
    slurm.change_card(NODE, 1, state="slow")
    try:
        result = playbook(name=VERIFY)

        assert result.code == 0 and "Nodes: 2 passed, 1 failed" in result.output and f"{CARD} is slow" in result.output
        assert [slurm.node(node) for node in NODES[:2]] == ["drained|new fans"] * 2
        assert [job.state for job in waiting] == ["PENDING"] * 3
    finally:
        slurm.sh("scontrol delete ReservationName=window")


def test_a_job_that_waits_for_a_node_of_its_own_reservation_outlasts_the_proof(playbook, slurm):
    terms = f"StartTime=now Duration=60 Flags=IGNORE_JOBS Users={USER} Nodes={NODE}"
    slurm.sh(f"scontrol create reservation ReservationName=course {terms}")
    options = f"--reservation=course --time=5 --nodelist={NODE}"
    try:
        blocker, waiting = slurm.start_job(f"{options} --gres=gpu:1"), waiting_job(slurm, f"{options} --gres=gpu:4")

        assert "3 of its 4 GPUs were free" in playbook(f"--limit={NODE}", name=VERIFY).output

        blocker.end()
        eventually(lambda: waiting.state == "COMPLETED")
    finally:
        slurm.cancel_all()
        slurm.sh("scontrol delete ReservationName=course")


def test_an_admins_drain_is_put_back_after_a_crash(playbook, slurm):
    slurm.sh(f"scontrol update NodeName={NODE} State=DRAIN Reason='new fans'")
    waiting = waiting_job(slurm, f"--nodelist={NODE} --gres=gpu:1")
    slurm.sh(f"mv {LOAD} {LOAD}.kept", NODE)
    slurm.sh(
        f"printf '#!/bin/sh\\nexec sleep 60\\n' > {LOAD}; chmod +x {LOAD}",
        NODE,
    )
    run = playbook.start(f"--limit={NODE}", name=VERIFY)
    try:
        eventually(lambda: slurm.lab.run(NODE, "pgrep -u gpuyard-proof sleep").ok)
        # The one process that holds the proof's lock is the playbook's module.
        slurm.sh("kill -9 $(lslocks --noheadings --output=PID,MODE,PATH | awk '$2 == \"WRITE\" && /proof/ {print $1}')")
        assert playbook.finish(run).code != 0
        slurm.sh("scancel --user=gpuyard-proof")

        eventually(lambda: slurm.node(NODE) == "drained|new fans" and "gpuyard-" not in slurm.sh("scontrol show res"))
        assert waiting.state == "PENDING"
    finally:
        slurm.sh(f"mv {LOAD}.kept {LOAD}", NODE)


def test_a_full_node_that_owes_a_proof_serves_on_and_is_tested_as_its_gpus_come_free(slurm):
    node = "compute-01"
    first, second = (slurm.start_job(f"--nodelist={node} --gres=gpu:1") for _ in range(2))
    queue = [waiting_job(slurm, f"--nodelist={node} --gres=gpu:1", "sleep 999") for _ in range(3)]
    # As after a takeover or an upgrade.
    slurm.sh(f"flock /var/lib/gpuyard/.proof.flock rm /var/lib/gpuyard/proofs/{node}.json")

    for done, job in enumerate((first, second), 1):
        eventually(lambda: slurm.sh("squeue --noheader --name=gpuyard-proof-wait --format=%Q") == str(2**32 - 3))
        assert slurm.in_service(node) and standing(slurm, node)["state"] == "owed"
        job.end()
        eventually(lambda done=done: queue[done - 1].state == "RUNNING")
        assert len(standing(slurm, node)["passed"]) == done

    assert standing(slurm, node)["state"] == "passed"


def test_idle_gpus_are_tested_daily_and_after_a_failed_job(slurm, lab):
    def age(node):
        return time.time() - min(each["at"] for each in standing(slurm, node)["gpus"].values())

    edit_standing(slurm, "compute-01", "[each.update(at=each['at'] - 86400) for each in kept['gpus'].values()]")
    edit_standing(slurm, "compute-03", "[each.update(at=each['at'] - 3600) for each in kept['gpus'].values()]")
    eventually(lambda: age("compute-01") < 3600)
    assert age("compute-03") > 3600

    assert not lab.run("controller", "srun --gres=gpu:h100:1 false", USER).ok
    eventually(lambda: age("compute-03") < 3600)


def test_a_changed_card_is_held_and_a_test_that_cannot_run_holds_nothing(playbook, slurm, lab):
    node = "compute-03"
    slurm.sh(f"chmod -x {LOAD}", node)
    try:
        slurm.sh(f"sed -i s/570.124.06/575.1.1/ {ROOT}/proc/driver/nvidia/version && {HEALTH}", node)
        eventually(lambda: "owes a proof" in slurm.sh("journalctl --identifier=gpuyard-node --lines=1", node))
        eventually(lambda: standing(slurm, node)["not_run"] and slurm.in_service(node))

        result = playbook(f"--limit={node}", name=VERIFY)
        assert "not checked" in result.output and "It serves unproven." in result.output
        assert f"{node} could not be tested" in result.failure
    finally:
        slurm.sh(f"chmod +x {LOAD}", node)
        lab.set_machine(node, lab.machine(node))
        slurm.sh(HEALTH, node)


def test_an_admin_releases_a_node_unproven_and_a_deleted_hold_comes_back(playbook, slurm):
    slurm.change_card(NODE, 1, state="miscomputing")
    assert playbook(f"--limit={NODE}", name=VERIFY).code != 0
    slurm.sh(f"scontrol delete ReservationName=gpuyard-hold-{NODE}")
    eventually(lambda: f"gpuyard-hold-{NODE}" in slurm.sh("scontrol show reservation"))

    assert "unproven" in slurm.sh(f"/usr/local/sbin/gpuyard-proof release {NODE}")

    eventually(lambda: slurm.in_service(NODE))
    result = playbook()
    assert result.code == 0 and "released it unproven" in result.output and "Nodes: 2 passed" in result.output
    slurm.change_card(NODE, 1, state="ok")
    assert playbook(f"--limit={NODE}", name=VERIFY).code == 0


def test_a_run_that_proves_nothing_or_meets_slurms_own_drain_fails(playbook, slurm):
    slurm.sh("scontrol update NodeName=compute-03 State=DRAIN Reason='Kill task failed (JobId=7 StepId=0)'")
    assert "compute-03: Slurm has drained it (Kill task failed" in playbook("--limit=compute-03", name=VERIFY).failure

    slurm.sh("scontrol update NodeName=compute-[01-03] State=DRAIN Reason=moving")
    assert "No node has a pass that still stands" in playbook().failure
