import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.cli import main
from gpuyard.formats.pipelines.fix import dependencies as fix
from gpuyard.formats.pipelines.read import reader

START = """\
# Café
name: p
experiment_id: 1
image:   registry.example.com/i:1   # kept
stages:
  - {name: x, command: é}
  - {name: a, command: x, artifacts: {outputs: [{name: m, path: /m}]}}
"""
READS = "artifacts: {inputs: [{name: m, path: /m}]}"


def pipeline(depends_on):
    return f"{START}\n  - name: b  # why\n{depends_on}    command: x\n    {READS}\n"


BROKEN, MENDED = pipeline(""), pipeline('    depends_on: ["a"]\n')


def mend(data):
    return fix.with_producers(data, Path("p.yaml"), reader.check_bytes(data, Path("p.yaml")).links)


def dependencies(data):
    return {stage["name"]: stage.get("depends_on") or [] for stage in yaml.safe_load(data)["stages"]}


def validate(*arguments):
    return CliRunner().invoke(main, ["pipeline", "validate", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "pipeline.yaml").write_bytes(BROKEN.encode())
    return tmp_path / "pipeline.yaml"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (" []  # c", ' ["a"]  # c'),
        (" [x]", " [x, a]"),
        (" [ 'x', ]", " [ 'x', 'a', ]"),
        (' [\n      "x"  # c\n    ]', ' [\n      "x", "a"  # c\n    ]'),
        ("", ' ["a"]'),
        ("   # c", ' ["a"]   # c'),
        (" null # c", ' ["a"] # c'),
        (" x", ' ["x", "a"]'),
        (" >-\n      x", ' ["x", "a"]'),
        ("\n    - x  # c\n    # d", "\n    - x  # c\n    - a\n    # d"),
        (' &d\n        -   "x"', ' &d\n        -   "x"\n        -   "a"'),
        ("\n      -\n        x", "\n      -\n        x\n      - a"),
    ],
)
def test_only_the_list_changes(before, after, newline):
    old, new = (pipeline(f"    depends_on:{each}\n").replace("\n", newline).encode() for each in (before, after))
    assert mend(old) == (new, [fix.Addition("b", "a", "m")], [])


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le"), ("\ufeff", "utf-16-be"), ("", "cp1252")],
)
def test_the_encoding_and_the_line_ends_stay(mark, encoding, newline):
    old, new = ((mark + each.replace("\n", newline)).encode(encoding) for each in (BROKEN, MENDED))
    assert mend(old)[0] == new


def test_a_last_line_needs_no_line_end():
    old = f"{START}  - name: b\n    command: x\n    {READS}\n    depends_on:\n      - x"
    assert mend(old.encode())[0].decode() == f"{old}\n      - a"


def test_json_stays_json():
    mended = mend(json.dumps(yaml.safe_load(BROKEN), indent=2).encode())[0]
    assert json.loads(mended) == yaml.safe_load(MENDED)


@pytest.mark.parametrize(
    ("stages", "notes"),
    [
        ([f"{{name: b, command: x, depends_on: &d [x], {READS}}}", "{name: c, command: x, depends_on: *d }"], 1),
        (["{name: c, command: x, depends_on: &d [x]}", f"{{name: b, command: x, depends_on: *d , {READS}}}"], 0),
        ([f"&s {{name: b, command: x, depends_on: [x], {READS}}}", "{<<: *s , name: c, artifacts: {}}"], 1),
        (["&s {name: c, command: x, depends_on: [x]}", f"<<: *s\n    name: b\n    {READS}"], 0),
    ],
)
def test_no_other_stage_changes_through_an_alias(stages, notes):
    mended, _, said = mend((START + "".join(f"  - {stage}\n" for stage in stages)).encode())
    assert dependencies(mended) == {"x": [], "a": [], "b": ["x", "a"], "c": ["x"]}
    assert len(said) == notes


def test_a_list_that_is_also_something_else_is_left_and_the_rest_is_mended():
    text = f"{BROKEN}  - {{name: c, depends_on: &d [x], command: *d , {READS}}}\n"
    mended, _, (note,) = mend(text.encode())
    assert mended.decode() == text.replace(BROKEN, MENDED)
    assert note.startswith("Did not add 'a' to stage 'c': its depends_on cannot be changed safely")


def test_no_cycle_is_made():
    data = BROKEN.replace("name: a,", "name: a, depends_on: [b],").encode()
    assert mend(data) == (data, [], ["Did not add 'a' to stage 'b': that would make a cycle."])


@settings(max_examples=60)
@given(
    st.lists(st.text("ab1: #,'\"\\é\n\u2028\U0001f680[-").map("n{}".format), min_size=4, max_size=4, unique=True),
    st.lists(st.tuples(st.sets(st.integers(0, 3)), st.sets(st.integers(0, 3))), min_size=4, max_size=4),
    st.fixed_dictionaries({"default_flow_style": st.sampled_from([True, False, None])}),
    st.fixed_dictionaries({"indent": st.integers(2, 5), "allow_unicode": st.booleans(), "sort_keys": st.booleans()}),
)
def test_fixing_only_inserts_and_leaves_only_what_would_be_a_cycle(names, links, flow, layout):
    stages = [
        {
            "name": names[number],
            "command": "x",
            **({"depends_on": [names[each] for each in needs if each < number]} if needs else {}),
            "artifacts": {
                "outputs": [{"name": f"m{number}", "path": "/o"}],
                "inputs": [{"name": f"m{each}", "path": f"/{each}"} for each in reads - {number}],
            },
        }
        for number, (needs, reads) in enumerate(links)
    ]
    document = {"name": "p", "experiment_id": 1, "image": "a.example/i", "stages": stages}
    data = yaml.safe_dump(document, encoding="utf-8", **flow, **layout)

    mended, added, notes = mend(data)

    rest = iter(mended)
    assert all(byte in rest for byte in data)
    for each in added:
        stages[names.index(each.stage)].setdefault("depends_on", []).append(each.depends_on)
    assert yaml.safe_load(mended) == document
    assert all(note.endswith("would make a cycle.") for note in notes)
    errors = reader.check_bytes(mended, Path("p.yaml")).errors
    assert ["doesn't depend on" in error.message for error in errors] == [True] * len(notes)
    assert mend(mended)[:2] == (mended, [])


def test_the_command_reports_fixes_through_a_link_and_then_leaves_the_file_alone(file, monkeypatch):
    monkeypatch.chdir(file.parent)
    file.chmod(0o640)
    Path("link.yaml").symlink_to(file.name)

    failed, fixed = validate(), validate("-f", "link.yaml", "--fix")
    inode = file.stat().st_ino
    again = validate("--fix")

    assert (failed.exit_code, fixed.exit_code, again.exit_code) == (1, 0, 0)
    assert failed.stdout.splitlines() == [
        "Validating pipeline.yaml",
        "❌ Pipeline configuration has errors.",
        "",
        "Warnings:",
        "  1. Stage 'b' should depend on stage 'a', which produces 'm'. (line 11)",
        "",
        "Errors:",
        "  1. Stage 'b' requires artifact 'm' but doesn't depend on the stage that produces it. (line 11)",
        "",
        "To add the missing dependencies: gpuyard pipeline validate -f pipeline.yaml --fix",
    ]
    assert fixed.stdout.splitlines() == [
        "Added 'a' to depends_on of stage 'b', for 'm'.",
        "Wrote link.yaml",
        "Validating link.yaml",
        "✅ Pipeline configuration is valid.",
    ]
    assert (file.read_bytes().decode(), file.stat().st_mode & 0o777, file.stat().st_ino) == (MENDED, 0o640, inode)
    assert Path("link.yaml").is_symlink()
    assert sorted(os.listdir()) == ["link.yaml", "pipeline.yaml"]


def test_output_leaves_the_source_alone(file):
    output = file.with_name("fixed.yaml")
    assert validate("-f", file, "--output", output).exit_code == 2

    result = validate("-f", file, "--fix", "--output", output, "--format", "json")

    assert (result.exit_code, file.read_bytes().decode(), output.read_bytes().decode()) == (0, BROKEN, MENDED)
    assert json.loads(result.stdout) == {
        **{key: [] for key in ("warnings", "errors", "warning_lines", "error_lines", "notes")},
        "valid": True,
        "file": str(output),
        "written": str(output),
        "added": [{"stage": "b", "depends_on": "a", "artifact": "m"}],
    }


@pytest.mark.parametrize(
    "arguments", [["-f", "no"], ["-f", ".", "--fix"], ["--fix", "-o", "no/f"], ["--fix", "-o", "."]]
)
def test_what_cannot_be_read_or_written_is_an_error_in_the_json(file, monkeypatch, arguments):
    monkeypatch.chdir(file.parent)
    result = validate(*arguments, "--format", "json")
    answer = json.loads(result.stdout)
    assert (result.exit_code, answer["valid"], answer["error_lines"][0]) == (1, False, None)
    assert (os.listdir(), file.read_bytes().decode()) == (["pipeline.yaml"], BROKEN)


def test_an_ascii_locale(file):
    file.write_bytes(BROKEN.replace("name: b", 'name: "é\\e"').encode())
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    command = [sys.executable, "-c", "from gpuyard.cli import main; main()", "pipeline", "validate", "-f", file]

    result = subprocess.run(command, env=os.environ | ascii_only, capture_output=True, encoding="ascii")

    assert (result.returncode, result.stderr) == (1, "")
    assert "\nPipeline configuration has errors.\n" in result.stdout
    assert "Stage '\\xe9\\x1b' requires" in result.stdout
