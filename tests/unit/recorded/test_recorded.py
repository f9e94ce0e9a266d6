"""What the command prints is what the files in expected/ say. A change of behaviour shows as a change to them.

    GPUYARD_RECORD=1 scripts/in-env pytest tests/unit/recorded

rewrites them. Read their diff before you commit it. After a conflict in them, take either side and record again.

- BACKEND.txt: the dry run of each format, and then what each of submit's options changes in a dry run.
- options.txt: whether each backend honours an option, ignores it, warns of it or refuses it.
- flags.txt: each subcommand's flags.

These tests use only the command, so that they hold while the code behind it is moved about.
"""

import os
import shlex
import socket
import sys
from importlib.metadata import entry_points
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from tests.unit.recorded.cases import BACKENDS, ENVIRONMENT, FORMATS, IMAGE, OPTIONS, PROJECT
from tests.unit.recorded.recording import Output, Shown, changes, few_changes, json_beside, masked

EXPECTED = Path(__file__).with_name("expected")
RECORD = os.environ.get("GPUYARD_RECORD") == "1"
MAIN = entry_points(group="console_scripts")["gpuyard"].load()


@pytest.fixture(scope="module")
def gpuyard(tmp_path_factory):
    """The command on a machine with no config, no other program and no network."""
    folder = tmp_path_factory.mktemp("recorded").resolve()
    for name, text in PROJECT.items():
        (folder / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "project" / name).write_text(text)
    (folder / "home").mkdir()
    files = sorted(folder.rglob("*"))

    def run(line):
        result = CliRunner().invoke(MAIN, shlex.split(line), prog_name="gpuyard", catch_exceptions=False)
        assert ENVIRONMENT["TOKEN"] not in result.output, f"gpuyard {line} shows a secret"
        assert sorted(folder.rglob("*")) == files, f"gpuyard {line} has left a file"
        return Output(result.exit_code, masked(result.stdout, folder), masked(result.stderr, folder))

    def no_network(*args, **_):
        pytest.fail(f"a dry run has reached for the network: {args}")

    with pytest.MonkeyPatch.context() as patch:
        for name in os.environ.keys() - {"PYTEST_CURRENT_TEST"}:
            patch.delenv(name)
        for name, value in {**ENVIRONMENT, "HOME": folder / "home", "PATH": folder / "no-programs"}.items():
            patch.setenv(name, str(value))
        patch.chdir(folder / "project")
        patch.setattr(sys, "executable", "/PYTHON")
        patch.setattr(os, "uname", lambda: os.uname_result(("Linux", "desk", "6.1", "1", "x86_64")))
        patch.setattr(socket, "getaddrinfo", no_network)
        patch.setattr(socket.socket, "connect", no_network)
        yield run


def on(backend, line, *more):
    image = "" if backend == "local" else f"--image {IMAGE}"
    return " ".join(line.format(target=" ".join(["--dry-run --backend", backend, *more]), image=image).split())


@pytest.fixture(scope="module")
def formats(gpuyard):
    shown, found = Shown(), {backend: [] for backend in BACKENDS}
    for backend, lines in found.items():
        for number, line in enumerate(FORMATS, 1):
            text, as_json = gpuyard(on(backend, line)), gpuyard(on(backend, line, "--format json"))
            lines += [f"==== {number}. gpuyard {on(backend, line)}", *text.ending()]
            lines += [f"json: {each}" for each in json_beside(text, as_json)]
            lines += [*shown.lines(f"{backend} {number}", text), ""]
    return found


@pytest.fixture(scope="module")
def options(gpuyard):
    """Each backend's dry run with each option, and under "" with none."""
    return {
        backend: {
            each: gpuyard(on(backend, f"submit {{target}} {{image}} {each} -- python train.py"))
            for each in ("", *OPTIONS)
        }
        for backend in BACKENDS
    }


def compare(name, lines):
    file, lines = EXPECTED / name, [line.rstrip() for line in "\n".join(lines).rstrip().splitlines()]
    if RECORD:
        file.write_text("\n".join(lines) + "\n", encoding="utf-8")
    if changed := changes(file.read_text(encoding="utf-8").splitlines(), lines):
        advice = f"{len(changed)} lines differ from expected/{name}. If that is meant, run this with GPUYARD_RECORD=1."
        pytest.fail("\n".join([advice, *changed[:40]]), pytrace=False)


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_dry_runs_are_as_recorded(formats, options, backend):
    plain, lines = options[backend][""], [*formats[backend], "==== What each option changes"]
    assert plain.code == 0, plain.stderr
    for option, output in options[backend].items():
        if output.code == 0 and (changed := few_changes(plain, output)):
            lines += [option, *(f"    {line}" for line in changed)]

    compare(f"{backend}.txt", lines)


def test_an_id_that_a_manifest_quotes_is_recorded_like_any_other(gpuyard, monkeypatch):
    line = "submit {target} {image} -- python train.py"
    # Zeros give an id that ends in aaaaa, which could pass for a hexadecimal number.
    monkeypatch.setattr(os, "urandom", bytes)

    text, as_json = gpuyard(on("k8s", line)), gpuyard(on("k8s", line, "--format json"))

    assert 'gpuyard/run: \\"RUN\\"' in as_json.stdout
    assert json_beside(text, as_json) == ['{"dry_run": "(the text)"}']


def verdict(plain, output):
    said = " ".join(line for line in output.stderr.splitlines() if line not in plain.stderr.splitlines())
    if output.code:
        return f"refused ({output.code}): {said}"
    if said:
        return f"warned: {said}"
    return "honoured" if output.stdout != plain.stdout else "no effect"


def test_each_option_is_honoured_or_refused_as_recorded(options):
    lines = ['"honoured": the dry run changes. "no effect": it stays the same, and nothing is said.', ""]
    for option in OPTIONS:
        backends = {}
        for backend, outputs in options.items():
            backends.setdefault(verdict(outputs[""], outputs[option]), []).append(backend)
        lines += [option, *(f"    {' '.join(names)}: {said}" for said, names in backends.items())]

    compare("options.txt", lines)


def flags(command, context):
    yield context.command_path
    for parameter in sorted(command.get_params(context), key=lambda each: max(each.opts, key=len)):
        words = [*parameter.opts, *parameter.secondary_opts]
        if (
            isinstance(parameter, click.Argument)
            or max(parameter.opts, key=len) == "--help"
            or parameter.opts == ["--debug"]
        ):
            continue
        if isinstance(parameter.type, click.Choice):
            words.append("|".join(map(str, parameter.type.choices)))
        elif not parameter.is_flag:
            words.append("VALUE")
        yield "    " + " ".join(words + ["(hidden)"] * parameter.hidden)
    for name in sorted(command.list_commands(context)) if isinstance(command, click.Group) else ():
        below = command.get_command(context, name)
        yield from flags(below, click.Context(below, context, name))


def test_each_subcommand_has_the_recorded_flags():
    compare("flags.txt", flags(MAIN, click.Context(MAIN, info_name="gpuyard")))
