import json
import re
import subprocess
import textwrap
from fractions import Fraction
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.cli.pipeline import validate
from gpuyard.core import quantities
from gpuyard.core.run import Artifact, Blob, Resources, Toleration
from gpuyard.formats.pipelines import graph
from gpuyard.formats.pipelines.modelhub.body import pipeline_body
from gpuyard.formats.pipelines.read import reader, report
from gpuyard.formats.pipelines.read.command import split
from gpuyard.formats.pipelines.read.findings import Finding

HEADER = "name: p\nexperiment_id: 007\nimage: registry.example.com/i:1\n"
BLOB = "container: data, blob_url: 'https://storage.blob.core.windows.net'"
LARGE = "Stage 'train' uses large memory request (16Gi) which may cause scheduling delays."


def check(text):
    return reader.check_bytes(text.encode(), Path("p.yaml"))


def stages(*entries):
    """The first is on line 5."""
    return check(HEADER + "stages:\n" + "".join(f"- {{{entry}}}\n" for entry in entries))


def train(keys):
    return stages(f"name: train, {keys}" if keys.startswith("command") else f"name: train, command: x, {keys}")


def messages(findings):
    return [finding.message for finding in findings]


def test_the_guides_errors_come_at_once_word_for_word_with_their_lines():
    checked = stages(
        "name: train, artifacts: {inputs: [{name: preprocessed-data, path: /i}], outputs: [{name: model, path: /m}]}",
        "name: evaluate, command: x, artifacts: {inputs: [{name: model, path: /m}]}",
        "name: train, command: x, resources: {requests: {cpu: 2cores, memory: 16Gi}}",
    )

    assert checked.pipeline is None
    assert checked.errors == [
        Finding("Stage 'train' must have a 'command' field.", 5),
        Finding("Stage 'train' requires artifact 'preprocessed-data' but no stage produces it.", 5),
        Finding("Stage 'evaluate' requires artifact 'model' but doesn't depend on the stage that produces it.", 6),
        Finding('Invalid resource request format for CPU: "2cores" (should be "2").', 7),
        Finding("Duplicate stage name 'train' found.", 7),
    ]
    assert checked.warnings == [
        Finding("Stage 'evaluate' should depend on stage 'train', which produces 'model'.", 6),
        Finding(LARGE, 7),
    ]


def test_the_guides_pipelines_and_fragments_are_valid(corpus):
    guide = (corpus.parent / "seeds" / "pipelines.md").read_text(encoding="utf-8")
    blocks = [textwrap.dedent(block) for block in re.findall(r"```yaml\n(.*?) *```", guide, re.DOTALL)]
    complete, warnings = 0, []
    for block in blocks:
        value = yaml.safe_load(block)
        stage = "stages:\n- name: a\n  command: x\n"
        if isinstance(value, list):
            text = f"{HEADER}stages:\n{block}"
        elif "stages" in value:
            complete += "image" in value
            text = block if "image" in value else HEADER + block
        elif "outputs" in value:
            consumer = "- name: b\n  command: x\n  depends_on: [a]\n  artifacts:\n    inputs:"
            text = f"{HEADER}{stage}  artifacts:\n{textwrap.indent(block, '    ')}".replace("    inputs:", consumer)
        else:
            text = HEADER + stage + textwrap.indent(block, "  ")
        checked = check(text)
        assert checked.errors == [], text
        warnings += messages(checked.warnings)

    assert (complete, warnings) == (2, [LARGE])
    assert len(blocks) > 20


def test_argo_workflows_are_said_to_be_such(corpus):
    paths = list((corpus / "workloads" / "pipelines").glob("*.yaml"))
    assert paths
    for path in paths:
        (error,) = reader.check(path).errors
        assert error.message.startswith("This is an Argo Workflow")


def test_a_valid_file_becomes_stages_in_the_order_of_their_dependencies():
    checked = stages(
        "name: 'B é', command: [python, 1.10, True, 'a b'], depends_on: 1, params: {A: NO, B: True, C: 12:00:00},"
        " artifacts: {inputs: [{name: my data, path: /in//x/}]}, node_selector: {example.com/gpu: true},"
        " tolerations: [{operator: exists}, {key: k, value: 1, effect: noexecute, tolerationSeconds: '5'}],"
        f" blob_storage_config: {{{BLOB}, mount_path: /data}}",
        "name: 1, command: \"a 'b c'\", artifacts: {outputs: [{name: my data, path: /o, archive: {tar: {}}},"
        " {name: b, path: /b, archive: {none: {}}}, {name: c, path: /c}, {name: d, path: /d, archive: {zip: }}]}",
        "name: last, command: x",
    )

    assert (checked.errors, checked.warnings, checked.pipeline.experiment_id) == ([], [], "007")
    first, second, last = checked.pipeline.stages
    assert (first.name, first.command, first.origin, last.name) == ("1", ("a", "b c"), "p.yaml:6", "last")
    assert [each.archive for each in first.outputs] == [True, False, False, True]
    assert second.command == ("python", "1.10", "True", "a b")
    assert second.params == {"A": "NO", "B": "True", "C": "12:00:00"}
    assert second.inputs == (Artifact("my data", "/in/x", archive=True),)
    assert second.node_selector == {"example.com/gpu": "true"}
    assert second.tolerations == (Toleration(operator="Exists"), Toleration("k", "Equal", "1", "NoExecute", 5))
    assert second.blobs == (Blob("https://storage.blob.core.windows.net", "data", "/data"),)
    sent = pipeline_body(checked.pipeline, None)["stages"]
    again = check(HEADER + "stages: " + json.dumps(sent))
    assert pipeline_body(again.pipeline, None)["stages"] == sent
    assert again.pipeline.stages[1].command == second.command


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("requests: {cpu: 0.0001, memory: 1G}", {"millicpus": 1, "memory_mib": 954}),
        ("requests: {cpu: 0, memory: 0, nvidia.com/gpu: 0}", {}),
        ("requests: {cpu: 500m}, limits: {cpu: 2}", {"millicpus": 500, "millicpus_limit": 2000}),
        ("limits: {memory: 1.5Gi}", {"memory_mib": 1536, "memory_limit_mib": 1536}),
        ("limits: {amd.com/gpu: 2}", {"gpus_per_node": 2, "gpu_resource": "amd.com/gpu"}),
        (
            "requests: {ephemeral-storage: 1Gi, rdma/hca: 1}",
            {"other_requests": {"ephemeral-storage": "1Gi", "rdma/hca": "1"}, "other_limits": {"rdma/hca": "1"}},
        ),
    ],
)
def test_resources(text, expected):
    assert train(f"resources: {{{text}}}").pipeline.stages[0].resources == Resources(**expected)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("command: ' '", "must have a 'command' field"),
        ("command: a 'b", "the ' at character 3 is never closed"),
        ("command: --help", "which is no program"),
        ("command: [a, [b]]", "found a list"),
        ("script: train.py", "uses 'script', an older form"),
        ("name: again", "given twice"),
        ("depends_on: [train]", "depends on itself"),
        ("depends_on: {a: b}", "found a mapping"),
        ("params: {1A: x}", "'1A' in params cannot name a variable"),
        ("params: {UID: 1}", "belongs to the shell"),
        ("params: {A: }", "has no value"),
        ("resources: {requests: {cpu: 2}, limits: {cpu: 1500m}}", "CPU request (2) above its limit (1500m)"),
        ("resources: {requests: {nvidia.com/gpu: 1}, limits: {nvidia.com/gpu: 2}}", "must be equal"),
        ("resources: {limits: {nvidia.com/gpu: 0.5}}", "must be a whole number"),
        ("resources: {limits: {nvidia.com/gpu: 1, amd.com/gpu: 1}}", "asks for both"),
        ("resources: {limits: {gpu: 1}}", '"nvidia.com/gpu"'),
        ("resources: {limits: {memory: 4GiB}}", 'limit format for memory: "4GiB" (should be "4Gi").'),
        ("resources: {requests: {memory: 4 gb}}", '(should be "4G")'),
        ("resources: {requests: {cpu: '1,5'}}", '(should be "1.5")'),
        ("resources: {requests: {cpu: -1}}", "should be a quantity such as"),
        ("resources: {requests: {memory: 9e99}}", "should be a quantity such as"),
        ("node_selector: {'a b': c}", "cannot be the key"),
        ("node_selector: {a: 'b c'}", "found 'b c'"),
        ("tolerations: [{key: a, operator: In}]", "Equal, Exists"),
        ("tolerations: [{key: a, effect: Never}]", "NoSchedule"),
        ("tolerations: [{value: a}]", "has no key"),
        ("tolerations: [{key: a, operator: Exists, value: b}]", "takes no value"),
        ("tolerations: [{key: a, effect: NoSchedule, tolerationSeconds: 1}]", "needs effect: NoExecute"),
        ("tolerations: [gpu]", "is not a toleration"),
        ("artifacts: {outputs: [{name: a, path: out}]}", "absolute path"),
        ("artifacts: {outputs: [{name: a, path: /a/../b}]}", "absolute path"),
        ("artifacts: {outputs: [{name: a, path: '/a:b'}]}", "cannot take"),
        ("artifacts: {outputs: [{name: a, path: /a}, {name: b, path: /a/}]}", "is also the path"),
        ("artifacts: {outputs: [{name: a, path: /a}, {name: a, path: /b}]}", "has that name too"),
        ("artifacts: {outputs: [{name: a, path: /a, archive: {rar: {}}}]}", "exactly one of"),
        ("artifacts: {outputs: [{name: a, path: /a}], inputs: [{name: a, path: /b}]}", "only produces it itself"),
        (f"blob_storage_config: {{{BLOB}}}", "mount_path: is missing"),
        (f"blob_storage_config: [{{{BLOB}, mount_path: /a}}, {{{BLOB}, mount_path: /a}}]", "is also the path"),
        ("blob_storage_config: {container: data, blob_url: storage, mount_path: /a}", "not that of a storage account"),
    ],
)
def test_a_fault_is_one_error(keys, words):
    (error,) = train(keys).errors
    assert words in error.message
    assert error.line == 5


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("command: a && b", "'&&'"),
        ("command: a|b;c >d", "'|', ';', '>'"),
        ("command: 'a \"$HOME\"'", "'$HOME'"),
        ("command: bash -c a && b", "'&&'"),
        ("command: [a, '|', b]", "'|'"),
        ("command: [python train.py]", "has a space"),
        ("command: A=1 b", "Set the variable in params"),
        ("command: python\u00a0train.py", "U+00A0"),
        ("command: train \u2013epochs 1", "U+2013"),
        ("type: spark", "is run as 'custom'"),
        ("retries: 2", "unknown key, ignored"),
        ("resources: {limits: {nvidia.com/gpus: 1}}", "not counted as a GPU"),
        ("artifacts: {outputs: [{name: a, path: /a/b}, {name: b, path: /a-b}, {name: c, path: /a}]}", "inside '/a'"),
    ],
)
def test_a_doubt_is_one_warning(keys, words):
    checked = train(keys)
    (warning,) = checked.warnings
    assert words in warning.message
    assert checked.pipeline


@pytest.mark.parametrize(
    ("quantity", "readings"),
    [
        ("memory: 512m", ["thousandths of a byte", '"512Mi"']),
        ("memory: 16", ["16 bytes", '"16Mi" or "16Gi"']),
        ("ephemeral-storage: 100", ["100 bytes", '"100Mi" or "100Gi"']),
        ("memory: 4Ki", ["4,096 bytes", '"4Mi" or "4Gi"']),
        ("cpu: 500", ["500 whole CPUs", '"500m"', '"500000m"']),
    ],
)
def test_a_slip_in_a_unit_is_refused_with_both_readings(quantity, readings):
    (error,) = train(f"resources: {{requests: {{{quantity}}}}}").errors

    assert all(each in error.message for each in readings), error.message
    assert not train("resources: {requests: {cpu: 500000m, memory: 6Mi}, limits: {ephemeral-storage: 0}}").errors
    assert not train("resources: {requests: {cpu: 384}}").errors


@pytest.mark.parametrize("command", ["bash -c 'a && b | c'", 'uv run sh -ec "echo $A"', "awk '$x' \\; a\\\n b\n"])
def test_what_is_quoted_or_meant_for_a_shell_is_no_doubt(command):
    assert train(f"command: {json.dumps(command)}").warnings == []


@pytest.mark.parametrize(
    "keys",
    [
        "blob_storage_config: {container: data, mount_path: /a, blob_url: 'https://a.example/?sv=1&sig=PLANTED'}",
        "blob_storage_config: {container: data, mount_path: /a, blob_url: 'https://me:PLANTED@a.example'}",
        "blob_storage_config: {container: data, mount_path: /a, blob_url: 'AccountName=a;AccountKey=PLANTED'}",
        "blob_storage_config: {container: 'data?sig=PLANTED', mount_path: /a, blob_url: 'https://a.example'}",
        "blob_storage_config: 'https://a.example/?sig=PLANTED'",
        "params: TOKEN=PLANTED",
        "params: {TOKEN=PLANTED}",
    ],
)
def test_a_misplaced_secret_is_refused_and_not_shown(keys):
    checked = train(keys)
    assert checked.errors
    assert "PLANTED" not in report.as_text(checked) + report.as_json(checked)


def test_faults_between_stages():
    output = "artifacts: {outputs: [{name: m, path: /m}]}"
    checked = stages(
        f"name: a, command: x, depends_on: [c], {output}",
        f"name: b, command: x, depends_on: [a], {output}",
        "name: c, command: x, depends_on: [b, evalute]",
        "name: evaluate, command: x, depends_on: [c]",
    )
    assert messages(checked.errors) == [
        "Dependency cycle: a -> c -> b -> a. Each waits for the next, so remove one link.",
        "Artifact 'm' is produced by both stage 'a' (line 5) and stage 'b'. Rename one of the outputs.",
        "Stage 'c' depends on unknown stage 'evalute'. Did you mean 'evaluate'?",
    ]


def test_the_image():
    rest = "name: p\nexperiment_id: 1\nstages: [{name: a, command: x}]\n"
    tagged = check(rest + "image_tag: i:1")
    assert (tagged.pipeline.image, tagged.pipeline.image_is_tag, tagged.warnings) == ("i:1", True, [])
    assert "names no registry" in check(rest + "image: team/i:1").warnings[0].message
    assert check(rest + "image: localhost:5000/i").warnings == []
    assert messages(check(rest).errors) == ["Pipeline must have an 'image' field."]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ("- a", "not a pipeline"),
        ("a: [", "not valid YAML"),
        ("a: " + "[" * 200, "nested more than 100"),
        (HEADER, "at least one stage"),
        (HEADER + "stages: [a]", "Stage 1 is not a stage"),
        (HEADER + "stages: [{command: x}]", "Stage 1 must have a 'name' field"),
        pytest.param(HEADER + f"stages: [{'a,' * 10_001}]", "the limit is 10,000", id="too many"),
        ("apiVersion: argoproj.io/v1alpha1\n---\nkind: Secret", "Argo Workflow"),
    ],
)
def test_a_file_that_is_no_pipeline(text, words):
    (error,) = check(text).errors
    assert words in error.message


def test_a_ring_is_shown_in_part_and_a_slip_is_found_among_many_names():
    ring = [f"name: s{number}, command: x, depends_on: [s{(number + 1) % 300}]" for number in range(300)]
    cycle, unknown = messages(stages(*ring, "name: z, command: x, depends_on: [s123x]").errors)
    assert "s19 -> (271 more) -> s291" in cycle
    assert "Did you mean 's123'?" in unknown


def test_nothing_recurses_on_10000_stages():
    chain = [[number + 1] for number in range(9_999)] + [[]]
    assert graph.ordered(chain) == list(range(10_000))[::-1]
    assert list(graph.cycles([*chain[:-1], [0]])) == [[*range(10_000), 0]]
    assert graph.closing_cycles(chain, [(9_999, 0), (0, 9_999)]) == {(9_999, 0)}


@given(st.lists(st.sets(st.integers(0, 5), max_size=2), min_size=6, max_size=6))
def test_cycles_are_found_exactly_where_there_is_no_order(needs):
    order, cycles = graph.ordered(needs), list(graph.cycles(needs))
    assert bool(cycles) == (len(order) < 6)
    assert all(needs[stage] <= set(order[:at]) for at, stage in enumerate(order))
    assert all(
        path[0] == path[-1] and path[at + 1] in needs[path[at]] for path in cycles for at in range(len(path) - 1)
    )


@pytest.mark.parametrize(
    ("text", "amount"),
    [("+.5", Fraction(1, 2)), ("1.", 1), ("1E", 10**18), ("1E3", 1000), ("1e-3", Fraction(1, 1000)), ("2Ki", 2048)]
    + [(text, None) for text in ("1K", "1ki", "Gi", "1 Gi", "1e", "1e1.5", "0x1", "1_0", "\u0661", "8Ei", "1\n")],
)
def test_quantities(text, amount):
    assert quantities.parse(text) == amount


_WORD = st.lists(
    st.sampled_from(["a", "é", "''", "'b \\ $c\"'", '"d \\" \\$ \\e\\\\\'"', "\\ ", "\\'", "f\\\ng"]), min_size=1
)


@settings(max_examples=30)
@given(st.lists(_WORD.map("".join), min_size=1, max_size=4))
def test_a_command_splits_as_sh_splits_it(words):
    text = " \t".join(words)
    printed = subprocess.run(["sh", "-c", f"printf '%s\\0' {text}"], capture_output=True, check=True).stdout
    assert split(text) == (printed.decode().split("\0")[:-1], [], [])


_FULL = json.loads(
    """{"name": "p", "experiment_id": "1", "image": "a.example/i", "image_tag": null, "stages": [
    {"name": "a", "type": "custom", "command": ["x"], "params": {"A": "b"}, "node_selector": {"a": "b"},
     "resources": {"requests": {"cpu": 1, "nvidia.com/gpu": 1}, "limits": {"memory": "1Gi"}},
     "tolerations": [{"key": "a", "operator": "Equal", "value": "b", "effect": "NoExecute", "tolerationSeconds": 1}],
     "blob_storage_config": [{"container": "data", "blob_url": "https://a.example", "mount_path": "/d"}],
     "artifacts": {"outputs": [{"name": "m", "path": "/m", "archive": {"tar": {}}}]}},
    {"name": "b", "command": "x", "depends_on": ["a"], "artifacts": {"inputs": [{"name": "m", "path": "/m"}]}}]}"""
)
_ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=6),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["name", "", "tar"]), inner),
    max_leaves=3,
)


def _slots(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _slots(value[key])


@settings(max_examples=150)
@given(st.integers(0, len(list(_slots(_FULL))) - 1), _ANYTHING)
def test_any_value_anywhere_gives_a_pipeline_or_errors(slot, value):
    document = json.loads(json.dumps(_FULL))
    parent, key = list(_slots(document))[slot]
    parent[key] = value

    checked = check(json.dumps(document))

    assert bool(checked.pipeline) != bool(checked.errors)
    assert json.loads(report.as_json(checked))["valid"] == bool(checked.pipeline)
    if checked.pipeline:
        assert len(checked.pipeline.stages) == 2
        assert all(stage.name and stage.command for stage in checked.pipeline.stages)


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        ("depends-on: [a]", '"depends_on"'),
        ("depends: [a]", '"depends_on"'),
        ("dependsOn: [a]", '"depends_on"'),
        ("nodeSelector: {a: b}", '"node_selector"'),
        ("env: {A: b}", '"params"'),
        ("artifacts: {output: []}", '"outputs"'),
        ("resources: {limit: {cpu: 1}}", '"limits"'),
        ("resources: {nvidia.com/gpu: 1}", 'under "requests" or "limits"'),
        ("resources: {memory: 1Gi, limits: {cpu: 1}}", 'under "requests" or "limits"'),
        ('command: "a\\nb"', "several lines"),
    ],
)
def test_a_slip_that_changes_what_runs_is_an_error(keys, advice):
    checked = train(keys)

    (error,) = messages(checked.errors)
    assert advice in error and not checked.warnings


@pytest.mark.parametrize("keys", ["comment: a", "description: a", "x-params: {}", """command: "sh -c 'a\\nb'\\n" """])
def test_what_is_no_slip_stays_valid(keys):
    checked = train(keys)

    assert not checked.errors and len(checked.warnings) == (not keys.startswith("command"))


def test_a_missing_dependency_comes_with_the_way_to_add_it():
    checked = stages(
        "name: a, command: x, artifacts: {outputs: [{name: m, path: /m}]}",
        "name: b, command: x, artifacts: {inputs: [{name: m, path: /m}]}",
    )

    assert report.as_text(checked).endswith("gpuyard pipeline validate -f p.yaml --fix")
    assert "--fix" not in report.as_text(train("env: {}"))


def test_a_file_without_its_flag_is_told_of_it():
    result = CliRunner().invoke(validate, ["mine.yaml"])

    assert result.exit_code == 2 and "validate -f mine.yaml" in result.output


@pytest.mark.parametrize(
    "text",
    [
        HEADER + f"stages: [{'a,' * 10_001} {'b,' * 1000} ]]",
        HEADER + "stages:\n" + "- name: a\n" * 10_002 + "]",
        '{"stages": [' + "1," * 11_000 + "}",
    ],
    ids=["flow", "block", "JSON"],
)
def test_too_many_stages_are_refused_before_the_rest_is_read(text):
    (error,) = check(text).errors

    assert "the limit is 10,000" in error.message
