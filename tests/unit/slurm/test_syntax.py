import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.syntax import parse
from hypothesis import given
from hypothesis import strategies as st


def read(text, **others):
    return parse("slurm.conf", {"slurm.conf": text, **others}.get)


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ("A=1 # B=2", [("A", "1")]),
        ("  a = 1\tb=x=y\r", [("a", "1"), ("b", "x=y")]),
        (r"A=x\#y # z", [("A", "x#y")]),
        (r"A=x\\#y", [("A", "x\\")]),
        ('A="x y" B=""', [("A", "x y"), ("B", "")]),
        ('A="x"y', [("A", '"x"y')]),
        ("A=1 \\\n B=2", [("A", "1"), ("B", "2")]),
        ("A=x,\\  # note\ny", [("A", "x,y")]),
        ("A=1 \\", [("A", "1")]),
        ("A= B=2", [("A", "B=2")]),
    ],
)
def test_a_line_is_split_as_slurm_splits_it(text, pairs):
    parsed = read(text)

    assert [list(line.pairs) for line in parsed.lines] == [pairs]
    assert not parsed.faults


def test_a_continued_line_has_the_number_of_its_start():
    assert [line.number for line in read("# a \\\nA=1 \\\nB=2\n\nC=3").lines] == [2, 5]


def test_quotes_do_not_protect_a_hash():
    assert '"b" is not Key=Value' in read('\nA="a b # c"').faults[0].message


def test_included_lines_keep_their_own_place():
    parsed = read("ClusterName=Lab\nINCLUDE %c/n\nC=3", **{"lab/n": "\nInclude ./x", "x": "B=2"})

    assert [(line.file, line.number) for line in parsed.lines] == [("slurm.conf", 1), ("x", 1), ("slurm.conf", 3)]


@pytest.mark.parametrize(
    ("text", "words"),
    [("Include x", "no such file"), ("Include %c", "ClusterName"), ("Include slurm.conf", "includes itself")],
)
def test_an_include_that_cannot_be_followed_is_a_fault(text, words):
    parsed = read(text)

    assert words in parsed.faults[0].message
    assert not parsed.complete


def test_nesting_is_limited():
    files = {f"f{depth}": f"Include f{depth + 1}" for depth in range(2000)}

    assert "100 deep" in read("Include f0", **files).faults[0].message


def test_files_that_multiply_each_other_hit_the_size_limit():
    files = {f"f{depth}": f"Include f{depth + 1}\n" * 2 + "#" * 5000 for depth in range(50)}

    assert "20 MB" in read("Include f0", f50="", **files).faults[0].message


@given(st.lists(st.tuples(st.from_regex(r"[A-Za-z]{1,6}", fullmatch=True), st.text("ab =#\\,é")), min_size=1))
def test_quoted_and_escaped_values_arrive_unchanged(pairs):
    escaped = [(key, value.replace("\\", "\\\\").replace("#", "\\#")) for key, value in pairs]

    parsed = read(" \\\n".join(f'{key}="{value}"' for key, value in escaped))

    assert [list(line.pairs) for line in parsed.lines] == [pairs]
