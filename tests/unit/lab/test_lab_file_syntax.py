import json

import pytest
import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils import documents
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.lab.description import Node, read_description


@pytest.fixture
def load(tmp_path):
    def read(content):
        path = tmp_path / "in.yml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_description(path)

    return read


@pytest.mark.parametrize("text", ["12:00:00", "NO", "on", "1.10", "007", "0x1f", "1_000", "1e3", "2024-01-02", "-0"])
def test_yamls_traps_stay_text(load, text):
    lab = load(f"vars:\n  {text}: {text}\n  list: [{text}]\n")

    assert lab.vars == {text: text, "list": [text]}


def test_plain_numbers_and_switches_keep_their_type_and_quoted_ones_are_text(load):
    assert load("vars: {a: 7, b: 1.5, c: TRUE, d: ~, e: '7', f: !!str true}").vars == {
        "a": 7,
        "b": 1.5,
        "c": True,
        "d": None,
        "e": "7",
        "f": "true",
    }


def test_a_number_may_be_text_and_text_a_number(load):
    assert load("nodes: [{name: 12, cores: '3'}]").nodes == (Node("12", cores=3),)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_saved_on_windows_reads_the_same(load, encoding):
    assert load("vars:  \r\n  label: é \r\n".encode(encoding)).vars == {"label": "é"}


def test_own_keys_beat_merged_ones(load):
    lab = load("nodes:\n- &first {name: a, cores: 2}\n- {name: b, <<: *first}\n")

    assert lab.nodes[1] == Node("b", cores=2)


def test_all_errors_come_at_once_each_with_its_line(load):
    with pytest.raises(GpuyardError) as raised:
        load("nodes:\n- name: a\n  name: b\n- cores: many\n")

    assert [line.partition("in.yml:")[2].split(". ")[0] for line in str(raised.value).splitlines()] == [
        '3: "name" is given twice (also line 2)',
        "4: nodes[1].name: is missing",
        "4: nodes[1].cores: found 'many'",
    ]


def test_an_unknown_key_is_warned_of_with_the_nearest_known_one(load, caplog):
    load("nodes:\n- name: a\n  coers: 2\n")

    assert 'in.yml:3: nodes[0].coers: unknown key, ignored. The nearest known one is "cores"' in caplog.text


LAUGHS = "a0: &a0 [ha]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 10}]\n" for n in range(12))
CHAIN = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param("#" * 20_000_001, "20 MB", id="large"),
        pytest.param(LAUGHS, "20 MB, the limit, as its aliases expand", id="aliases"),
        pytest.param("[" * 5000, "more than 100 deep", id="deep"),
        pytest.param(CHAIN, "more than 100 deep", id="deep by aliases"),
        ("vars: &self {a: *self}", "no finished &self"),
        ("vars: {a: !!python/name:os.getcwd ''}", "is not supported"),
        ("vars: {}\n---\nnodes: []", "in.yml:3: a second YAML document"),
        ("vars:\n\ta: 1", "in.yml:2: not valid YAML: line 2 is indented with a tab"),
        ("nodes:\u00a0[]\nvars: {}", "line 1 has a no-break space"),
        ("```yaml\nvars: {}\n```", "line 1 is a Markdown fence"),
        ("# nothing yet", "is empty"),
        ("vars:\n  a: {{ b }}", "Put quotes around"),
        ("just words", "in.yml:1: found 'just words'"),
    ],
)
def test_refusals_name_the_cause(load, text, message):
    with pytest.raises(GpuyardError, match=message):
        load(text)


_TEXT = st.text(st.characters(codec="utf-8"), max_size=8).filter(lambda text: text != "<<")


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers(-(10**20), 10**20) | _TEXT,
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
        max_leaves=10,
    )
)
def test_what_pyyaml_writes_is_read_back(value):
    assert json.dumps(documents.parse(yaml.safe_dump(value, sort_keys=False), "f").value) == json.dumps(value)


@given(st.text("ab1 \n\t-:[]{},&*!<>|'\"#?%\x07", max_size=30))
def test_any_text_is_read_or_refused_by_name(text):
    try:
        assert documents.parse(text, "f.yml").where(()).startswith("f.yml:")
    except GpuyardError as error:
        assert str(error).startswith("f.yml:")
