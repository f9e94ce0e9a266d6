import itertools

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.burn_in.events import MARK, Note, Progress, line
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.burn_in.log import parse_event, parse_log
from gpuyard.burn_in.progress import describe
from tests.unit.burn_in.logs import events, log, text

LOG = log("a1").encode()


@given(st.text(), st.lists(st.integers(0, len(LOG)), max_size=5))
def test_events_arrive_unchanged_however_the_log_is_cut(words, cuts):
    sent = [*events("a1"), Note(words)]
    data, edges = b"a driver's own line\n" + text(sent).encode(), [0, *sorted(cuts), None]

    read = parse_log(data[start:end] for start, end in itertools.pairwise(edges))

    assert read.whole and read.events[:-1] == sent


@given(st.integers(0, len(LOG) - 2))
def test_a_log_that_breaks_off_is_never_whole(length):
    assert not parse_log([LOG[:length]]).whole


@given(st.integers(0, LOG.count(b"\n") - 1), st.binary(max_size=20))
def test_a_log_with_a_lost_or_spoilt_line_is_never_whole(index, junk):
    lines = LOG.splitlines()
    lines[index] = lines[index][:-1] + b"\0" + junk

    assert not parse_log([b"\n".join(lines)]).whole


@pytest.mark.parametrize(
    "rest",
    [
        *('Note {"text": 3}', 'Note {"text": "", "more": 1}', "Note {}", "Note []", "Other {}", 'End {"events": true}'),
        *('Reading {"card": "", "at": NaN}', 'Reading {"card": "", "at": -1}', 'Reading {"card": "", "at": null}'),
        "Note " + "[" * 100_000,
    ],
    ids=lambda rest: rest[:40],
)
def test_a_line_of_the_wrong_shape_is_no_event(rest):
    assert parse_event(MARK + rest) is None


def test_progress_is_that_of_the_slowest_node_and_names_faults():
    seen = [Progress("a1", 90, 71, False, False), Progress("a2", 120, 88, True, True)]

    assert [parse_event(line(each)) for each in seen] == seen
    assert describe(seen, 3600) == "Load on 2 nodes: 1 min 30 s of 1 h; hottest GPU 88 °C (a2, simulated); faults on a2"
