import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.live import NodeState

from gpuyard.core.run import Placement
from gpuyard.core.status import State
from gpuyard.formats.nccl.report import as_html
from gpuyard.formats.nccl.request import Request
from gpuyard.formats.nccl.run import runner
from gpuyard.formats.nccl.verdict import Expectation
from tests.unit.nccl.logs import FOOTER, log, row
from tests.unit.nccl.scripted import cluster_of, node

SOCKETS = "a1:1:1 [0] NCCL INFO Using network Socket\n"
AT_ONCE = 1e-9


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(runner.time, "sleep", lambda _: None)


@pytest.fixture
def judged(tmp_path):
    def run(text, state=State.SUCCEEDED, **asked):
        return runner.run_test(cluster_of(tmp_path, lambda _: (state, text)), Request(**asked), Expectation())

    return run


@pytest.fixture
def searched(tmp_path):
    """In a search, the pairs with a3 end as given."""

    def search(state=State.SUCCEEDED, text=None, nodes=None, floor=None, **asked):
        def play(job):
            pair = job.placement.nodes
            return (state, text) if "a3" in pair else (State.SUCCEEDED, log(hosts=pair))

        request = Request(find_bad_node=True, queue_time_s=AT_ONCE, **asked)
        return runner.find_bad_node(cluster_of(tmp_path, play, nodes), request, Expectation(min_busbw=floor))

    return search


def test_a_good_run_passes_and_says_where_its_log_is(judged):
    verdict = judged(log())

    assert verdict.passed and "gpuyard logs " in verdict.notes[-1]


@pytest.mark.parametrize("state", [state for state in State if not state.active and state != State.SUCCEEDED])
def test_a_job_that_did_not_succeed_never_passes_whatever_it_printed(judged, state):
    assert f"The job did not succeed: {state}" in judged(log(), state).problems[0]


def test_a_table_with_fewer_ranks_or_nodes_than_were_submitted_fails(judged):
    assert "Missing ranks" in judged(log(each=1)).all_problems[0]
    assert "Missing nodes" in judged(log(hosts=["a1"], each=4)).all_problems[0]


def test_without_rdma_ports_sockets_fail_a_run_only_where_a_fabric_was_named(judged):
    assert judged(SOCKETS + log()).passed
    assert "meant to be efa" in judged(SOCKETS + log(), fabric="efa").all_problems[0]


def test_a_job_without_a_table_shows_its_last_words(judged):
    verdict = judged("sh: python3: not found\nsrun: error: a1: task 0: Exited with exit code 127\n", State.FAILED)

    assert "The log ends: sh: python3: not found" in verdict.notes


def test_a_job_that_waits_too_long_is_cancelled_and_fails(tmp_path):
    cluster = cluster_of(tmp_path, lambda _: (State.PENDING, ""))

    verdict = runner.run_test(cluster, Request(queue_time_s=AT_ONCE), Expectation())

    assert "did not start in time" in verdict.problems[0] and cluster.client.cancelled


def test_an_interrupt_cancels_the_job_and_says_so(tmp_path):
    def interrupted(record):
        raise KeyboardInterrupt

    cluster = cluster_of(tmp_path, lambda _: (State.RUNNING, ""))
    cluster.client.watch = interrupted

    with pytest.raises(KeyboardInterrupt):
        runner.run_test(cluster, Request(), Expectation())

    assert cluster.client.said[-1] == f"Cancelling {cluster.client.cancelled[0]}"


MIXED = [
    node("cpu", 0),
    node("big", 8, features=["ib"]),
    node("mid1", 4, features=["ib"]),
    node("mid2", 4),
    node("off", 8, available=False),
    node("far", 16, partitions=["other"], in_default_partition=False),
]


@pytest.mark.parametrize(
    ("asked", "shape"),
    [
        ({}, (2, 4)),
        ({"nodes": 1}, (1, 8)),
        ({"placement": Placement(partition="other")}, (1, 16)),
        ({"placement": Placement(nodes=("big", "mid1", "mid2"))}, (3, 4)),
        ({"nodes": 4, "gpus_per_node": 0}, (4, 0)),
    ],
)
def test_a_run_takes_the_gpus_that_its_nodes_have(tmp_path, asked, shape):
    cluster = cluster_of(tmp_path, lambda _: (State.SUCCEEDED, log()), MIXED)

    runner.run_test(cluster, Request(**asked), Expectation())

    wanted = cluster.client.runs[0].jobs[0].resources
    assert (wanted.nodes, wanted.gpus_per_node) == shape


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"nodes": 4}, "needs 4 nodes, but 3 can run it (out of service: off)"),
        ({"nodes": 3, "placement": Placement(features=("ib",))}, "but 2 can run it"),
        ({"placement": Placement(nodes=("cpu", "big"))}, "cpu: no GPUs"),
        ({"placement": Placement(nodes=("far",))}, "the default partition"),
        ({"placement": Placement(nodes=("typo",))}, "no node typo"),
        ({"placement": Placement(partition="typo")}, 'No node is in partition "typo"'),
        ({"program": "nccl-tests"}, "has not been built"),
    ],
)
def test_what_the_cluster_cannot_run_is_refused(tmp_path, asked, said):
    with pytest.raises(GpuyardError) as caught:
        runner.run_test(cluster_of(tmp_path, None, MIXED), Request(**asked), Expectation())

    assert said in str(caught.value)


@pytest.mark.parametrize(
    "symptom",
    [
        {"state": State.FAILED, "text": ""},
        {"state": State.TIMED_OUT, "text": log().replace(FOOTER, "")},
        {"text": log(rows=[row(wrong="7")])},
        {"text": log(busbw=50)},
        {"text": log(busbw=90), "floor": 95},
        {"text": log(busbw=90), "floor": 50, "tolerance": 5},
    ],
    ids=["broken", "hanging", "corrupting", "slow", "below the floor", "above the floor but behind its peers"],
)
def test_a_bad_node_is_named(searched, symptom):
    found = searched(**symptom)

    assert (found.as_json()["bad_nodes"], found.as_json()["rounds"], found.passed) == (["a3"], 3, False)
    assert found.as_table().endswith("BAD NODE: a3")
    assert "a3 is bad" in as_html(found.as_verdict())


@pytest.mark.parametrize("state", [State.PENDING, State.CANCELLED, State.UNKNOWN, State.SUCCEEDED])
def test_a_job_that_never_ran_or_left_no_log_is_no_evidence(searched, state):
    found = searched(state, "")

    assert (found.finding.outcome, found.drain_reasons) == ("inconclusive", {})
    assert not found.as_verdict().passed


def test_the_drain_is_one_that_only_an_admin_lifts(searched):
    reason = searched(State.FAILED, "").drain_reasons["a3"]

    assert reason == "NCCL test: failed with a4, a1, a2"
    assert NodeState(["IDLE", "DRAIN"], reason).out_by_admin


def test_a_node_that_is_out_of_service_spoils_a_search_only_if_it_was_named(searched):
    nodes = [*(node(f"b{number}") for number in range(4)), node("b4", available=False)]

    assert searched(nodes=nodes).passed
    assert not searched(nodes=nodes, placement=Placement(nodes=tuple(each.name for each in nodes))).passed


def test_a_node_that_goes_out_of_service_midway_is_not_waited_for(tmp_path):
    def play(job):
        if "a3" not in job.placement.nodes:
            return State.SUCCEEDED, log(hosts=job.placement.nodes)
        cluster.client.known[2] = node("a3", available=False)
        return State.FAILED, ""

    cluster = cluster_of(tmp_path, play)

    found = runner.find_bad_node(cluster, Request(find_bad_node=True), Expectation())

    assert found.finding.outcome == "inconclusive" and "no evidence: a3 is idle+drain" in found.as_table()
    assert sum("a3" in job.placement.nodes for run in cluster.client.runs for job in run.jobs) == 1


def test_a_search_shows_why_its_first_bad_pair_failed(searched):
    assert "a3 and a4: The log ends: no such image" in searched(State.FAILED, "no such image\n").as_table()


def test_different_kinds_of_node_are_not_compared(searched):
    nodes = [node(f"b{number}", gpu_types=["a100" if number else "t4"]) for number in range(4)]

    with pytest.raises(GpuyardError, match=r"b0: 2 t4; b\[1-3\]: 2 a100"):
        searched(nodes=nodes)
