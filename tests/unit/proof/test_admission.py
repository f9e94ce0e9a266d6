import contextlib
import json
from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host import files
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.node import reasons
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof import admission, standing
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof.fleet import Fleet
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.reservations import HOLD, TEST

WRONG, SLOW, NOT_RUN = {"wrong_answers": 1}, {"memory_gbps": 2600}, {"not_run": "no image"}
NODES = ("n1", "n2", "n3")
DAY = 86400


def results(verdicts):
    return [each.result for each in verdicts.values()]


def make_new(cluster, name):
    standing.save(name, standing.Standing(held=standing.NEW))
    cluster.update([name], reason=reasons.NEW)


def test_serving_nodes_are_tested_once_and_then_daily(cluster):
    cluster.tick()
    cluster.tick(after=DAY - 1)
    assert sorted(cluster.visits) == list(NODES) and results(cluster.prove(always=False)) == ["passed"] * 3

    cluster.tick(after=1)
    assert len(cluster.visits) == 6 and all(map(cluster.open_to_users, NODES))


@pytest.mark.parametrize(("runs", "result"), [((SLOW, SLOW, {}), "passed"), ((SLOW, SLOW, SLOW, {}), "FAILED")])
def test_a_card_fails_when_it_is_slow_three_times_running(cluster, runs, result):
    cluster.gives("n1", *runs)

    assert cluster.prove()["n1"].result == result and cluster.open_to_users("n1") == (result == "passed")


def test_wrong_results_beside_a_like_card_that_passes_ignore_the_cap(cluster):
    cluster.gives("n1", WRONG)
    cluster.gives("n2", WRONG)

    assert results(cluster.prove()) == ["FAILED", "FAILED", "passed"]
    assert list(map(cluster.open_to_users, NODES)) == [False, False, True]


@pytest.mark.parametrize("generation", ["sm_90", "sm_80"])
@pytest.mark.parametrize("together", [True, False])
def test_a_test_that_has_gone_wrong_everywhere_is_capped_although_all_passed_before(cluster, together, generation):
    cluster.prove()
    for name in NODES:
        cluster.gives(name, WRONG | {"generation": generation})

    for names in [NODES] if together else [[name] for name in NODES]:
        verdicts = cluster.prove(*names)

    assert results(verdicts) == ["FAILED"] * 3 and sum(map(cluster.open_to_users, NODES)) == 2


def test_a_lone_wrong_result_is_held_against_a_borrowed_card(cluster):
    cluster.prove()
    cluster.gives("n1", SLOW)
    cluster.prove("n1")
    cluster.gives("n2", WRONG)

    cluster.prove("n2")

    assert cluster.visits[-2:] == ["n2", "n3"] and cluster.nodes["n2"].reason.startswith(reasons.FAILED_FATALLY)


def test_a_card_that_miscomputed_is_not_tried_until_it_happens_to_pass(cluster):
    cluster.gives("n1", WRONG, {}, {}, WRONG, {})
    cluster.prove()
    cluster.tick(after=10 * DAY)
    assert cluster.visits.count("n1") == 1

    for passes in (False, True):
        cluster.nodes["n1"] = replace(cluster.nodes["n1"], started=f"boot {passes}")
        cluster.tick()
        assert cluster.open_to_users("n1") == passes


def test_a_slow_card_is_tried_again_at_growing_intervals(cluster):
    cluster.gives("n1", SLOW)
    cluster.prove()

    tries = []
    for wait in (59, 1, 119, 1):
        cluster.tick(after=wait)
        tries.append(cluster.visits.count("n1") // 3)
    cluster.gives("n1", {})
    cluster.tick(after=240)

    assert tries == [1, 2, 2, 3] and cluster.open_to_users("n1")


def test_a_test_that_cannot_run_is_no_pass_and_holds_no_new_node(cluster):
    make_new(cluster, "n1")
    cluster.gives("n1", NOT_RUN)

    verdict = cluster.prove()["n1"]

    assert (verdict.result, verdict.not_run, cluster.open_to_users("n1")) == ("not checked", True, True)


def test_a_test_that_cannot_run_clears_no_failure(cluster):
    cluster.gives("n1", WRONG, NOT_RUN)
    cluster.prove()

    assert cluster.prove()["n1"].result == "FAILED" and not cluster.open_to_users("n1")


def test_new_nodes_that_fail_stay_out_and_changed_ones_are_capped(cluster):
    make_new(cluster, "n1")
    cluster.reserved |= {(HOLD, "n2"), (HOLD, "n3")}
    for name in NODES:
        cluster.gives(name, {"error": "CUDA_ERROR_UNKNOWN"})

    cluster.tick()

    assert list(map(cluster.open_to_users, NODES)) == [False, False, True]


def test_a_node_with_a_finding_is_neither_tested_nor_released(cluster):
    why = reasons.HEALTH + "GPU 0000:18:00.0 had Xid 79"
    cluster.prove()
    cluster.nodes["n1"] = replace(cluster.nodes["n1"], comment=reasons.with_note("", why, fatal=True))
    cluster.reserved.add((HOLD, "n1"))

    assert cluster.prove()["n1"].result == "FAILED" and cluster.nodes["n1"].reason == why
    assert cluster.visits.count("n1") == 1
    with pytest.raises(GpuyardError, match="has a finding"):
        admission.release_unproven(Fleet.read(), "n1")


def test_the_controller_never_lifts_an_admins_drain_by_itself(cluster):
    cluster.update(["n1"], reason="new fans")

    cluster.tick()

    assert "n1" not in cluster.visits and cluster.prove(always=False)["n1"].result == "not checked"


@pytest.mark.parametrize("calls", range(1, 12))
@pytest.mark.parametrize("before", ["new", "new fans"])
def test_a_crash_before_any_call_to_slurm_gives_users_no_bad_node(cluster, before, calls):
    cluster.prove("n2")
    make_new(cluster, "n1") if before == "new" else cluster.update(["n1"], reason=before)
    cluster.gives("n1", WRONG)
    cluster.calls_left = calls

    with contextlib.suppress(cluster.Crash):
        cluster.prove("n1")
    assert not cluster.open_to_users("n1")
    cluster.calls_left = -1
    cluster.tick()

    assert not cluster.open_to_users("n1") and cluster.open_to_users("n2")
    assert before == "new" or cluster.nodes["n1"].reason == before


def test_a_damaged_standing_is_no_pass_and_a_later_format_is_refused(cluster):
    cluster.prove()
    path = files.STATE_DIR / "proofs/n1.json"
    kept = json.loads(path.read_text())

    path.write_text("{")
    assert cluster.standing("n1").state == standing.OWED

    path.write_text(json.dumps(kept | {"format": standing.FORMAT + 1}))
    with pytest.raises(GpuyardError, match="newer gpuyard"):
        cluster.prove()


def test_another_slurm_ends_a_pass_and_keeps_the_node_in_service(cluster):
    cluster.prove()
    cluster.nodes["n1"] = replace(cluster.nodes["n1"], version="25.05.1", flags=["ALLOCATED"], gpus_in_use=[0])

    verdict = cluster.prove()["n1"]

    assert verdict.result == "not checked" and "0 of its 1 GPUs" in verdict.notes[0] and cluster.open_to_users("n1")


def test_a_new_node_in_a_closed_partition_stays_held_until_it_can_be_tested(cluster):
    make_new(cluster, "n1")
    cluster.partitions_up = set()

    assert "partitions are closed" in cluster.prove()["n1"].notes[0] and not cluster.open_to_users("n1")

    cluster.partitions_up = {"gpu"}
    cluster.tick()
    assert cluster.standing("n1").state == standing.PASSED and cluster.open_to_users("n1")


def test_failed_jobs_bring_at_most_one_test_an_hour(cluster):
    cluster.prove()

    for job in range(1, 26):
        cluster.failed_jobs = {str(job): (cluster.now, ["n1"])}
        cluster.tick(after=300)

    assert cluster.visits[3:] == ["n1", "n1"]


def test_a_node_whose_last_job_is_still_ending_stays_held(cluster):
    cluster.reserved.add((HOLD, "n1"))
    cluster.nodes["n1"] = replace(cluster.nodes["n1"], flags=["IDLE", "COMPLETING"])

    cluster.tick()

    assert "n1" not in cluster.visits and not cluster.open_to_users("n1")


def test_a_finding_that_the_cap_held_back_ends_the_pass(cluster):
    cluster.prove()
    for comment in (reasons.HEALTH + "GPU 0000:18:00.0 is slowed by heat", ""):
        cluster.nodes["n1"] = replace(cluster.nodes["n1"], comment=comment)
        cluster.tick()

    assert cluster.visits[3:] == ["n1"]


@pytest.mark.parametrize("kind", [HOLD, TEST])
def test_a_reservation_that_is_in_use_keeps_no_other_node_from_its_test(cluster, kind):
    cluster.reserved |= {(kind, "n1"), (HOLD, "n2")}
    cluster.in_use.add((kind, "n1"))

    cluster.tick()
    cluster.tick(after=600)
    assert sorted(cluster.visits) == list(NODES) and list(map(cluster.open_to_users, NODES)) == [False, True, True]

    cluster.in_use.clear()
    cluster.tick()
    assert len(cluster.visits) == 3 and cluster.open_to_users("n1")


@pytest.mark.parametrize(
    ("flags", "reason"),
    [(["INVALID_REG"], "gres/gpu count reported lower than configured (0 < 1)"), ([], "Prolog error")],
)
def test_a_node_that_slurm_has_drained_has_no_pass(cluster, flags, reason):
    cluster.prove()
    cluster.nodes["n1"] = replace(cluster.nodes["n1"], flags=["IDLE", "DRAIN", *flags], reason=reason)

    verdict = cluster.prove("n2")["n1"]

    assert (verdict.result, verdict.excused) == ("FAILED", False) and reason in verdict.notes[0]


def test_a_prolog_that_fails_for_the_proof_alone_does_not_empty_the_cluster(cluster):
    cluster.under_visit = lambda name: cluster.update([name], reason="Prolog error")

    cluster.tick()
    cluster.tick(after=DAY)

    assert sum(map(cluster.open_to_users, NODES)) == 2


def test_a_test_that_fails_everywhere_in_an_admins_window_is_capped_afterwards(cluster):
    cluster.update(NODES, reason="window")
    for name in NODES:
        cluster.gives(name, {"error": "CUDA_ERROR_UNKNOWN"})
    cluster.prove()

    cluster.update(NODES)
    assert not any(map(cluster.open_to_users, NODES))
    cluster.tick()

    assert sum(map(cluster.open_to_users, NODES)) == 2


def test_the_first_wrong_card_is_fatal_even_while_every_like_card_is_busy(cluster):
    cluster.prove()
    cluster.gives("n1", SLOW)
    cluster.prove("n1")
    cluster.nodes["n3"] = replace(cluster.nodes["n3"], flags=["ALLOCATED"], gpus_in_use=[0])
    cluster.gives("n2", WRONG)

    cluster.prove("n2")

    assert cluster.nodes["n2"].reason.startswith(reasons.FAILED_FATALLY)


def test_a_node_that_the_cap_held_back_is_drained_as_soon_as_there_is_room(cluster):
    for name in NODES[:2]:
        cluster.gives(name, SLOW)
    cluster.prove()
    assert cluster.open_to_users("n2")

    cluster.update(["n1"], reason="sent back")
    cluster.tick()

    assert cluster.nodes["n2"].reason.startswith(reasons.FAILED_PROOF)
