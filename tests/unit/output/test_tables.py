from ansible_collections.gpuyard.cluster.plugins.module_utils.common.tables import aligned
from hypothesis import given
from hypothesis import strategies as st


def test_columns_are_padded_on_either_side():
    rows = [("NAME", "GPUS"), ("node-10", "8")]

    assert aligned(rows) == ["NAME     GPUS", "node-10  8"]
    assert aligned(rows, right=True) == ["   NAME  GPUS", "node-10     8"]


@given(st.lists(st.tuples(st.text(max_size=8), st.just("|")), max_size=5))
def test_any_cell_stays_in_its_row_and_column(rows):
    lines = aligned(rows)

    assert len(lines) == len(rows) and all(map(str.isprintable, lines))
    assert len({line.rindex("|") for line in lines}) <= 1
