import copy
import json

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils import documents
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Field
from hypothesis import given
from hypothesis import strategies as st

_TEXT = st.text(st.characters(codec="utf-8"), max_size=6)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | _TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=8,
)


@given(_VALUES, st.sampled_from([None, 2, "\t"]), st.booleans())
def test_what_json_and_python_write_is_read_back(value, indent, ascii_only):
    text = json.dumps([value], indent=indent, ensure_ascii=ascii_only)

    for read in (
        documents.parse(text, "f.json"),
        documents.parse(text, "f"),
        documents.parse_inline(repr([value]), ""),
    ):
        assert json.dumps(read.value) == json.dumps([value])


@given(st.text('[]{}",:\\ \n\t01.e-+u/nul', max_size=12))
def test_json_is_accepted_exactly_where_the_standard_library_accepts_it(text):
    text = f"[{text}]"
    try:
        expected = json.loads(text)
    except ValueError:
        with pytest.raises(GpuyardError, match=r"^f\.json:\d+: not valid JSON"):
            documents.parse(text, "f.json")
    else:
        assert documents.parse(text, "f.json").value == expected


@given(st.text("[]{}()'\",:\\ \n*-1a.\0\udc80", max_size=14))
def test_any_inline_text_is_read_or_refused_by_name(text):
    try:
        assert documents.parse_inline(text, "-c").where(()).startswith("-c:")
    except GpuyardError as error:
        assert str(error).startswith("-c:")


@pytest.mark.parametrize("text", ["1.10", "1e-3", "1E5", "-0", "2.0", "7", "1e999", "9" * 5000], ids=lambda t: t[:9])
def test_a_number_is_the_text_that_was_written(text):
    for document in (documents.parse(f"[{text}]", "f.json"), documents.parse_inline(f"[{text[:50]},]", "-c")):
        assert Field(copy.deepcopy(document), print)[0].text() in (text, text[:50])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_from_any_editor_has_the_same_values_and_lines(tmp_path, encoding):
    path = tmp_path / "c.json"
    path.write_bytes('{ \r\n\t"a": [\r\n\t\t"é\\/\\ud83d\\ude00", 1e-3]}\r\n'.encode(encoding))

    document = documents.load(path, pytest.fail)

    assert (document.value, document.where(("a", 1))) == ({"a": ["é/😀", 0.001]}, f"{path}:3: a[1]")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a": 1,\n}', "1: not valid JSON: a comma comes last"),
        ('{\n// why\n"a": 1}', "2: not valid JSON: JSON has no comments"),
        ('{"a": 1\n"b": 2}', "2: .*Write a comma, or the } that closes line 1"),
        ('{"a": 1,\n"a": 2}', r'2: "a" is given twice \(also line 1\)'),
        ("{'a': 1}", "plain double quotes"),
        ('{"a": True}', "lower case"),
        ('{"a": "C:\\data"}', "for a backslash"),
        ('{"a": "\\ud83d"}', "half of a character"),
        ('{"a": [1', "ends early"),
        ("{} {}", "holds one value"),
        pytest.param("[" * 5000, "more than 100 deep", id="deep"),
        pytest.param(" " * 20_000_001, "20 MB", id="large"),
    ],
)
def test_refusals_name_the_cause(text, message):
    with pytest.raises(GpuyardError, match=message):
        documents.parse(text, "f.json")


@pytest.mark.parametrize("read", [documents.parse, documents.parse_inline])
def test_a_syntax_error_does_not_show_a_password(read):
    with pytest.raises(GpuyardError) as raised:
        read('{"password": hunter2}', "f.json")

    assert "column 14" in str(raised.value)
    assert "hunter" not in str(raised.value)


def test_typed_values_may_be_written_loosely():
    text = '{"n": " 8 ", "x": "1e-3", "on": "TRUE", "os": "ubuntu ", "tags": "a, b", "sise": 1, "_note": 1}'
    warnings = []
    root = Field(documents.parse(text, "f.json"), warnings.append, comments=True)

    root.expect(["n", "x", "on", "os", "tags", "size"])
    values = root["n"].integer(), root["x"].number(), root["on"].flag(), root["os"].choice(["UBUNTU"])

    assert (*values, root["tags"].words(), root["size"].integer()) == (8, 0.001, True, "UBUNTU", ["a", "b"], None)
    assert warnings == ['f.json:1: sise: unknown key, ignored. The nearest known one is "size".']
    assert root.document.errors == []


def test_all_faults_come_at_once_each_with_its_line():
    text = '{"a": 1,\n"a": 2,\n"b": [true,\n1.5, 0],\n"c": {}}'
    root = Field(documents.parse(text, "f.json", defer_errors=True), print)

    assert [item.integer(least=1) for item in root["b"].items()] == [None] * 3
    root["c"]["name"].required()
    with pytest.raises(GpuyardError) as raised:
        root.check()

    assert [line.split(". ")[0] for line in str(raised.value).splitlines()] == [
        'f.json:2: "a" is given twice (also line 1)',
        "f.json:3: b[0]: found true",
        "f.json:4: b[1]: found 1.5",
        "f.json:4: b[2]: found 0",
        "f.json:5: c.name: is missing",
    ]
