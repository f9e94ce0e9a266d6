import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.hostlist import compress, expand, natural_order
from hypothesis import given
from hypothesis import strategies as st


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", ""),
        ("a,b c,,d", "a b c d"),
        ("gpu[08-10,3],cpu1", "gpu08 gpu09 gpu10 gpu3 cpu1"),
        ("n[9-11]", "n9 n10 n11"),
        ("r[1-2]n[1,3]-ib", "r1n1-ib r1n3-ib r2n1-ib r2n3-ib"),
        ("/dev/nvidia[0,2-3]", "/dev/nvidia0 /dev/nvidia2 /dev/nvidia3"),
    ],
)
def test_ranges_expand_in_order(text, names):
    assert expand(text) == names.split()


@pytest.mark.parametrize("text", ["n[1-2", "n1]", "n[[1]]", "n[]", "n[2-1]", "n[a-b]", "n[1,]"])
def test_a_malformed_range_is_refused_by_name(text):
    with pytest.raises(GpuyardError) as caught:
        expand(text)

    assert text in str(caught.value)


@pytest.mark.parametrize("text", ["n[1-999999999999]", "r[1-400]n[1-400]", "n" + "[1-99999]" * 5000], ids=len)
def test_a_huge_range_is_refused_before_it_is_built(text):
    with pytest.raises(GpuyardError, match="100,000"):
        expand(text)


def test_names_are_compressed_with_their_padding():
    assert compress(["n10", "n9", "login", "g01", "g02", "g04", "x7", "n9"]) == "g[01-02,04],login,n[9-10],x7"


def test_numbers_sort_by_value():
    assert sorted(["n10", "n9", "m11"], key=natural_order) == ["m11", "n9", "n10"]


@given(st.sets(st.from_regex(r"(n|r1n|a-)[019]{0,11}(b)?", fullmatch=True), max_size=30))
def test_expanding_undoes_compressing(names):
    assert sorted(expand(compress(names))) == sorted(names)
