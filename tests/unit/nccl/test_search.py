import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.formats.nccl.run.search import ROUNDS, Result, Search, Trial

GOOD, BROKEN, SLOW, SILENT = (
    (Result.PASSED, 100),
    (Result.FAILED, None),
    (Result.PASSED, 40),
    (Result.NO_EVIDENCE, None),
)


def names(count):
    return [f"n{number}" for number in range(count)]


def search(nodes, world, tolerance=0.2):
    """Run a whole search, in which `world(pair, round)` gives each pair's result and bandwidth."""
    state = Search(nodes, tolerance)
    while pairs := state.next_pairs():
        members = [node for pair in pairs for node in pair]
        assert len(members) == len(set(members)), "a round's pairs must be able to run at the same time"
        number = state.rounds + 1
        state = state.after([Trial(number, pair, *world(set(pair), number)) for pair in pairs])
        assert state.rounds <= ROUNDS
    return state.finding()


def faults(bad, symptom=BROKEN):
    return lambda pair, _: symptom if pair & set(bad) else GOOD


clusters = st.integers(4, 40).map(names)
symptoms = st.sampled_from([BROKEN, SLOW])


@pytest.mark.parametrize("symptom", [BROKEN, SLOW])
@pytest.mark.parametrize("count", range(4, 14))
def test_one_fault_is_named_wherever_it_is(count, symptom):
    for culprit in names(count):
        finding = search(names(count), faults([culprit], symptom))

        assert (list(finding.bad), finding.doubts) == ([culprit], [])


@given(clusters, st.data())
def test_a_slow_node_is_named_among_peers_that_vary(nodes, data):
    culprit = data.draw(st.sampled_from(nodes))

    def world(pair, _):
        return Result.PASSED, data.draw(st.integers(0, 64) if culprit in pair else st.integers(81, 100))

    assert list(search(nodes, world).bad) == [culprit]


@pytest.mark.parametrize(("count", "rounds"), [(4, 1), (5, 2), (1000, 1)])
def test_a_sound_cluster_passes_as_soon_as_every_node_has_run(count, rounds):
    finding = search(names(count), faults([]))

    assert (finding.outcome, finding.trials[-1].round) == ("passed", rounds)


@given(st.integers(2, 20).map(names), symptoms, st.data())
def test_no_innocent_node_is_named_among_any_faults_and_lost_jobs(nodes, symptom, data):
    bad = data.draw(st.sets(st.sampled_from(nodes)))

    def world(pair, number):
        return SILENT if data.draw(st.integers(0, 3)) == 0 else faults(bad, symptom)(pair, number)

    assert set(search(nodes, world).bad) <= bad


@given(st.integers(2, 20).map(names), st.data())
def test_a_cluster_with_a_broken_node_never_passes(nodes, data):
    bad = data.draw(st.sets(st.sampled_from(nodes), min_size=1))

    def world(pair, number):
        return SILENT if data.draw(st.integers(0, 3)) == 0 else faults(bad)(pair, number)

    assert search(nodes, world).outcome != "passed"


@given(st.integers(2, 20).map(names), st.data())
def test_a_cluster_with_one_slow_node_never_passes(nodes, data):
    culprit = data.draw(st.sampled_from(nodes))

    def world(pair, number):
        return SILENT if data.draw(st.booleans()) else faults([culprit], SLOW)(pair, number)

    assert search(nodes, world).outcome != "passed"


@given(clusters, symptoms, st.data())
def test_a_bad_link_names_no_node(nodes, symptom, data):
    link = data.draw(st.sets(st.sampled_from(nodes), min_size=2, max_size=2))

    finding = search(nodes, lambda pair, _: symptom if pair == link else GOOD)

    assert not finding.bad
    if any(set(trial.nodes) == link for trial in finding.trials):
        assert "the link between them" in finding.doubts[0]


@given(clusters, st.data())
def test_noise_within_the_tolerance_passes(nodes, data):
    assert search(nodes, lambda *_: (Result.PASSED, data.draw(st.integers(81, 100)))).outcome == "passed"


@given(clusters, st.integers(0, 1), st.sampled_from([BROKEN, SLOW, (Result.PASSED, 300)]))
def test_one_freak_result_names_no_node(nodes, position, freak):
    finding = search(nodes, lambda pair, number: freak if number == 1 and nodes[position * 2] in pair else GOOD)

    assert finding.outcome == "inconclusive"


@given(clusters, st.sets(st.integers(1, ROUNDS)), st.data())
def test_an_outage_of_whole_rounds_names_no_node(nodes, outage, data):
    unlucky = data.draw(st.sampled_from(nodes))

    def world(pair, number):
        return BROKEN if number in outage or (number == 1 and unlucky in pair) else GOOD

    assert not search(nodes, world).bad


def test_a_node_that_passes_its_retest_is_not_named():
    finding = search(names(4), lambda pair, number: BROKEN if "n0" in pair and number < 3 else GOOD)

    assert finding.outcome == "inconclusive"


def test_a_node_that_never_gets_scheduled_is_untested_and_not_bad():
    finding = search(names(4), faults(["n2"], SILENT))

    assert (finding.bad, finding.doubts) == ({}, ["n2: not tested against a good node."])


def test_two_faults_are_both_named_where_enough_good_nodes_remain():
    assert list(search(names(10), faults(["n1", "n6"])).bad) == ["n1", "n6"]


def test_nothing_is_named_when_nothing_works():
    finding = search(names(6), faults(names(6)))

    assert finding.outcome == "inconclusive" and "No pair passed" in finding.doubts[0]


@pytest.mark.parametrize("count", [2, 3])
def test_fewer_than_four_nodes_are_inconclusive(count):
    for culprit in names(count):
        finding = search(names(count), faults([culprit]), tolerance=None)

        assert finding.outcome == "inconclusive" and "four nodes" in finding.doubts[-1]


def test_with_a_floor_pairs_are_not_compared_with_each_other():
    assert search(names(4), faults(["n0"], SLOW), tolerance=None).outcome == "passed"
