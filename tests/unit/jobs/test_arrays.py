"""An array's indices, from the user's text to sbatch's option."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gpuyard
from gpuyard.core.run import Array
from gpuyard.formats.command.values import parse_array, parse_indices


@pytest.mark.parametrize(
    ("text", "array"),
    [
        ("3", Array(3)),
        ("10%2", Array(10, 2)),
        ("2,0,1,1", Array(3)),
        ("1,3,5", Array(3, None, (1, 3, 5))),
        ("1-7:2", Array(4, None, (1, 3, 5, 7))),
        ("5-9%2", Array(5, 2, (5, 6, 7, 8, 9))),
        ("[7-7]", Array(1, None, (7,))),
    ],
)
def test_a_count_or_sbatchs_list_is_read(text, array):
    assert parse_array(text) == array


@pytest.mark.parametrize("text", ["", "0", "5-1", "1,,2", "1-5:0", "3%0", "3%", "-1", "1:2", "٣"])
def test_anything_else_is_refused(text):
    with pytest.raises(gpuyard.GpuyardError, match="is not an array"):
        parse_array(text)


@pytest.mark.parametrize("text", ["1000000000", "0-999999999999", "5000000-5000001"])
def test_too_large_an_array_names_the_limit(text):
    with pytest.raises(gpuyard.GpuyardError, match=r"limit (of|is) [0-9,]+"):
        parse_array(text)


@settings(max_examples=40)
@given(st.sets(st.integers(0, 30), min_size=2))
def test_sbatch_is_asked_for_exactly_those_indices(numbers):
    asked = re.search(r"--array=(\S+)", gpuyard.dry_run(["true"], array=",".join(map(str, numbers))))[1]

    array = parse_indices(asked)

    assert list(array.numbers or range(array.size)) == sorted(numbers)
