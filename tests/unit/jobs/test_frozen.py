"""`@frozen` beside the `@dataclass(frozen=True)` that it stands in for."""

import copy
import dataclasses
from dataclasses import KW_ONLY, FrozenInstanceError, field

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.frozen import frozen


def made_with(decorator):
    @decorator
    class Sample:
        first: int
        second: int = 2
        third: tuple = field(default_factory=tuple)
        _: KW_ONLY
        token: int = field(default=4, repr=False)
        note: int = field(default=5, compare=False)

    return Sample


OURS, THEIRS = made_with(frozen), made_with(dataclasses.dataclass(frozen=True))
NAMES = st.sampled_from(["first", "second", "third", "token", "note", "unknown", "self"])
CALLS = st.tuples(st.lists(st.integers(0, 1), max_size=4), st.dictionaries(NAMES, st.integers(0, 1), max_size=3))


def behaviour(cls, *calls):
    try:
        one, other = (cls(*args, **named) for args, named in calls)
    except TypeError:
        return TypeError
    changed = dataclasses.replace(one, note=9)
    return repr(one), [*vars(one).items()], hash(one), one == other, changed == one, dataclasses.asdict(changed)


@given(CALLS, st.sampled_from([([0], {}), ([1], {"note": 0}), ([0, 1], {})]))
def test_it_behaves_as_a_frozen_dataclass_does(call, other):
    assert behaviour(OURS, call, other) == behaviour(THEIRS, call, other)


def test_an_instance_can_be_copied_but_not_changed():
    sample = OURS(1)

    assert copy.deepcopy(sample) == sample != THEIRS(1)
    with pytest.raises(FrozenInstanceError):
        sample.first = 2
    with pytest.raises(FrozenInstanceError):
        del sample.first
