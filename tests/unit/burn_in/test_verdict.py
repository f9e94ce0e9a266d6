import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.health.finding import FATAL, WARNING, Finding
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.burn_in.events import DURING, Found, Reading

from gpuyard.burn_in.report import as_table
from gpuyard.burn_in.report.messages import headline
from gpuyard.burn_in.request import NodeOptions
from gpuyard.core.run import Placement
from gpuyard.core.status import State
from tests.unit.burn_in.logs import FIRST, SECOND, burn, events, log, outcomes, text
from tests.unit.nccl.scripted import node

IMAGE = "/images/torch.sqsh"


def second_card(when=lambda at: True, **changes):
    return log("a3", results=lambda card, at: changes if card == SECOND and when(at) else {})


def test_sound_nodes_pass_and_the_fabric_is_not_claimed(tmp_path):
    result = burn(tmp_path)

    assert result.passed and [each.fabric for each in result.nodes] == [None] * 4
    assert headline(result) == "PASSED: 8 GPUs on 4 nodes ran under load for 10 min. The fabric was not tested."


def test_each_node_gets_one_whole_job_that_is_never_requeued(tmp_path):
    [run] = burn(tmp_path, placement=Placement(exclude=("a1",))).submitted

    assert [job.placement.nodes for job in run.jobs] == [("a2",), ("a3",), ("a4",)]
    assert {(job.resources.exclusive, job.resources.gpus_per_node, job.options["sbatch"]) for job in run.jobs} == {
        (True, 2, ("--no-requeue",))
    }


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (second_card(lambda at: at == 120, wrong_words=1), "1 wrong word in memory"),
        (second_card(lambda at: at in (60, 600), wrong_answers=2), "4 wrong answers"),
        (second_card(lambda at: at == 600, error="CUDA_ERROR_UNKNOWN"), "CUDA_ERROR_UNKNOWN"),
        (second_card(memory_gbps=2600), "is slow: its memory speed"),
        (second_card(lambda at: at > 420, tensor_tflops=400), "is slow: its tensor speed"),
        (log("a3", more=[Found(DURING, Finding(FATAL, "it had Xid 79", card=SECOND))]), "Under load, it had Xid 79"),
    ],
    ids=["a wrong bit", "wrong answers", "a driver's error", "slow", "fading late", "a finding"],
)
def test_a_bad_card_fails_and_is_named_by_its_serial_number(tmp_path, odd, words):
    result = burn(tmp_path, {"a3": odd})

    assert outcomes(result) == {"a3": "failed"}
    assert [card.identity.serial for card in result.cards() if card.outcome != "passed"] == ["a3-3b"]
    [problem] = [line for line in as_table(result).splitlines() if line.startswith("Problem")]
    assert "(serial a3-3b)" in problem and words in problem


@pytest.mark.parametrize(
    "odd",
    [
        second_card(lambda at: at in (120, 180, 300), tensor_tflops=300),
        second_card(memory_gbps=2850, pcie_gbps=39.6),
        log("a3", more=[Found(DURING, Finding(WARNING, "persistence mode is off", card=SECOND))]),
    ],
    ids=["brief dips", "within the spread", "a warning"],
)
def test_a_sound_card_is_not_failed(tmp_path, odd):
    assert burn(tmp_path, {"a3": odd}).passed


@pytest.mark.parametrize(
    ("end", "outcome", "words"),
    [
        ((State.PENDING, ""), "incomplete", "never started: cancelled (it did not start in time"),
        ((State.FAILED, "sh: python3: not found\n"), "incomplete", "Its log ends: sh: python3: not found."),
        ((State.CANCELLED, log("a3")[:3000]), "incomplete", "did not finish: cancelled"),
        ((State.FAILED, log("a3")[:3000]), "failed", "died during the test"),
        ((State.TIMED_OUT, log("a3")), "failed", "died during the test: timed_out"),
        ((State.SUCCEEDED, ""), "incomplete", "the log is not whole"),
        (log("a3") * 2, "incomplete", "the log is not whole"),
        (second_card(not_run="no libcuda"), "incomplete", "no libcuda"),
        (second_card(seconds=300), "incomplete", "Its load ended after 300 of 600 s"),
        (text([each for each in events("a3") if getattr(each, "gpu", "") != FIRST]), "incomplete", "gave no result"),
        (text([each for each in events("a3") if not isinstance(each, Reading)]), "incomplete", "heat and clocks"),
        (log("a3", copies=lambda *pair: {"gbps": None, "not_run": "no memory"}), "incomplete", "did not run: no mem"),
        (log("a3", copies=lambda *pair: {"wrong_words": 1}), "failed", "arrived with wrong data"),
        (log("a3", copies=lambda *pair: {"error": "ECC"}), "failed", "failed: ECC"),
        (log("a3", copies=lambda *pair: {"gbps": 100}), "failed", "less than half of the 370 GB/s"),
        (log("a3", gpus=1), "failed", "found 1 GPU, but the scheduler knows of 2"),
        (log("a3", more=[Found(DURING, Finding(FATAL, "it fell off", card="0000:ff:00.0"))]), "failed", "it fell off"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_a_node_that_is_not_known_to_be_good_does_not_pass(tmp_path, end, outcome, words):
    result = burn(tmp_path, {"a3": end})

    assert (result.passed, outcomes(result)) == (False, {"a3": outcome})
    assert words in as_table(result)


def test_a_node_out_of_service_keeps_the_burn_in_from_passing(tmp_path):
    result = burn(tmp_path, nodes=[node("a1"), node("a2", available=False)])

    assert outcomes(result) == {"a2": "incomplete"} and "being idle+drain" in as_table(result)


def test_with_no_node_to_test_nothing_is_submitted(tmp_path):
    with pytest.raises(GpuyardError, match=r"No node can be tested.\na1: It is reserved .* --reservation"):
        burn(tmp_path, nodes=[node("a1", available=False, only_reserved=True)])


def test_a_node_without_gpus_is_left_out_unless_it_should_have_some(tmp_path):
    nodes = [node("a1"), node("cpu1", gpus=0)]

    plain = burn(tmp_path, nodes=nodes)
    named = burn(tmp_path, nodes=nodes, placement=Placement(nodes=("a1", "cpu1")))
    expected = burn(tmp_path, nodes=nodes, options=NodeOptions({"gpus": 2}))

    assert plain.passed and "no GPU there: cpu1" in as_table(plain)
    assert (outcomes(named), outcomes(expected)) == ({"cpu1": "incomplete"}, {"cpu1": "failed"})


def test_a_short_node_fails_when_more_is_expected_and_is_named_otherwise(tmp_path):
    odd = {"a3": log("a3", ports=1)}

    expecting = burn(tmp_path, odd, options=NodeOptions({"gpus": 2, "ports": 2}))
    its_own = burn(tmp_path, odd, options=NodeOptions({"ports": 2}), node_options={"a3": NodeOptions({"ports": 1})})
    unaware = burn(tmp_path, odd)

    assert outcomes(expecting) == {"a3": "failed"} and "1 of the 2 active RDMA ports" in as_table(expecting)
    assert its_own.passed
    assert unaware.passed and "Unlike the other nodes: a3." in headline(unaware)


def test_the_pair_search_follows_among_the_nodes_that_passed(tmp_path):
    nodes = [node(f"a{number}") for number in range(1, 6)]

    result = burn(tmp_path, {"a3": second_card(wrong_words=1)}, nodes, image=IMAGE)

    assert [each.fabric for each in result.nodes] == ["passed", "passed", None, "passed", "passed"]
    assert {name for job in result.submitted[1].jobs for name in job.placement.nodes} == {"a1", "a2", "a4", "a5"}


def test_a_node_that_the_pair_search_names_fails(tmp_path):
    result = burn(tmp_path, image=IMAGE, bad_partner="a2")

    assert outcomes(result) == {"a2": "failed"} and "a2: NCCL test: failed with " in as_table(result)


@pytest.mark.parametrize("odd", [{}, {"a2": (State.PENDING, "")}], ids=["too few to compare", "no partner left"])
def test_a_search_that_proves_nothing_is_no_pass(tmp_path, odd):
    result = burn(tmp_path, odd, [node("a1"), node("a2")], image=IMAGE)

    assert outcomes(result) == {"a1": "incomplete", "a2": "incomplete"}


def test_each_kind_of_node_has_a_search_of_its_own(tmp_path):
    nodes = [node(f"a{number}", gpu_types=["h100" if number < 3 else "h200"]) for number in range(1, 5)]

    result = burn(tmp_path, nodes=nodes, image=IMAGE, min_busbw=1)

    assert result.passed and [search.nodes for search in result.searches] == [["a1", "a2"], ["a3", "a4"]]


def test_a_search_that_cannot_run_is_refused_before_the_load(tmp_path):
    with pytest.raises(GpuyardError, match="takes two nodes of one kind"):
        burn(tmp_path, nodes=[node("a1")], image=IMAGE)
