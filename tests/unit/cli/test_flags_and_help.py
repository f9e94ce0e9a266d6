"""The command is one: its flags agree, and its help has one form."""

import shlex
import subprocess
import sys
from collections import defaultdict

import click
import pytest
from click.testing import CliRunner

from gpuyard.cli import main
from gpuyard.cli.common.commands import Command, Group


def commands(command=main, path=()):
    yield path, command
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from commands(command.get_command(None, name), (*path, name))


COMMANDS = {" ".join(path): command for path, command in commands()}
GROUPS = [path for path, command in COMMANDS.items() if isinstance(command, Group)]

# Flags that are another program's, which its users type by habit.
BORROWED = {
    "model": {"-t", "-r", "-c", "-f", "-m", "-s", "-l", "-v", "-a", "--platform"},  # madengine, and docker build
    "nccl run": {"-b", "-e", "-f", "-g", "-w", "-n", "-c", "-o", "-d", "-r", "--root"},  # nccl-tests
    "logs": {"-f"},  # tail
}
# Flags that mean one thing, whose value is written differently from one command to the next.
VALUE_DIFFERS = {
    "--backend": "each command has the backends that it can use",
    "--format": "some commands have more formats",
    "--output": "a file or a folder",
    "--resume": "burn-in has no newest run to fall back on",
    "--host": "list matches any part",
    "--name": "list matches any part",
    "--image": "a pipeline's is a name",
    "--venv": "the config file has a name below $WORKON_HOME",
    "--conda": "the config file has only a name",
}


def gpuyard(*words):
    return CliRunner().invoke(main, words, prog_name="gpuyard")


def offered():
    """Each flag that a help shows, with the options that it spells in each command."""
    found = defaultdict(dict)
    for path, command in COMMANDS.items():
        borrowed = {flag for start, flags in BORROWED.items() if path.startswith(start) for flag in flags}
        for option in command.params:
            if isinstance(option, click.Option) and not option.hidden:
                for flag in set(option.opts) - borrowed:
                    found[flag][path] = option
    return found


def test_a_short_flag_stands_for_one_long_flag():
    meanings = {
        flag: {next(each for each in option.opts if each.startswith("--")) for option in options.values()}
        for flag, options in offered().items()
        if not flag.startswith("--")
    }

    assert {flag: names for flag, names in meanings.items() if len(names) > 1} == {}
    assert (meanings["-p"], meanings["-t"], meanings["-e"]) == ({"--partition"}, {"--time"}, {"--env"})


def test_a_long_flag_takes_the_same_kind_of_value_everywhere():
    def kind(flag, option):
        if option.is_flag or flag in VALUE_DIFFERS:
            return option.is_flag
        return option.metavar or option.type.name

    kinds = {flag: {path: kind(flag, each) for path, each in options.items()} for flag, options in offered().items()}

    assert {flag: found for flag, found in kinds.items() if flag.startswith("--") and len({*found.values()}) > 1} == {}


def test_every_format_flag_takes_table_and_json():
    assert all({"table", "json"} <= {*option.type.choices} for option in offered()["--format"].values())


def test_an_experiment_does_not_take_a_partition_for_its_purpose():
    result = gpuyard("experiment", "run", "grid.yaml", "-p", "gpu")

    assert result.exit_code == 2
    assert "write --purpose" in result.stderr


@pytest.mark.parametrize("path", COMMANDS)
def test_help_begins_with_an_example_that_the_command_takes(path):
    result = gpuyard(*path.split(), "--help")
    first = result.stdout.splitlines()[0]
    words, command, context = shlex.split(first)[2:], main, click.Context(main)
    while isinstance(command, Group):
        command = command.get_command(context, words.pop(0))

    assert result.exit_code == 0
    assert first.startswith(f"Example: gpuyard {path}")
    assert isinstance(command, Command)
    assert command.make_context("example", words, context).args == []


def test_every_option_is_described():
    assert [flag for flag, options in offered().items() if not all(each.help for each in options.values())] == []


@pytest.mark.parametrize("path", ["submit", "monitor", "model run", "experiment run", "pipeline start", "init"])
def test_a_slurm_user_is_not_shown_the_options_of_kubernetes_and_google(path):
    usual, whole = (gpuyard(*path.split(), flag).stdout for flag in ("--help", "--help-all"))
    foreign = [flag for flag in ("--kubeconfig", "--pod-patch", "--zone", "--spot") if path in offered()[flag]]

    assert foreign
    assert [flag for flag in foreign if flag in usual or flag not in whole] == []
    assert "--host" in usual
    assert "--help-all" in usual.splitlines()[-1]


@pytest.mark.parametrize("words", [("--backend", "k8s", "--help"), ("-h", "--backend=K8S")])
def test_a_backends_help_has_its_own_options(words):
    shown = gpuyard("submit", *words).stdout

    assert "Pods:" in shown and "--kubeconfig" in shown
    assert "--spot" not in shown and "--sbatch" not in shown


@pytest.mark.parametrize("path", GROUPS)
def test_a_misspelt_command_gets_a_suggestion(path):
    name = max(COMMANDS[path].list_commands(None), key=len)

    result = gpuyard(*path.split(), name[1] + name[0] + name[2:])

    assert result.exit_code in (2, 4)
    assert f"Did you mean {name!r}?" in result.stderr


def test_a_backend_that_cannot_run_the_format_is_refused_with_the_reason():
    result = gpuyard("pipeline", "start", "--backend", "k8s")

    assert result.exit_code == 2
    assert "Kubernetes cannot run a pipeline, which needs" in result.stderr


@pytest.mark.parametrize(
    ("words", "needless"),
    [
        ("--help", {"logging", "dataclasses", "gpuyard.core.run", "gpuyard.cli.submit"}),
        ("submit --dry-run --time 5 --memory 1G -- true", {"fractions", "yaml", "gpuyard.backends.slurm.poll"}),
    ],
)
def test_a_command_loads_nothing_slow_that_it_does_not_use(words, needless, tmp_path):
    program = "import sys; from gpuyard.cli import main; main(standalone_mode=False); print(*sys.modules)"
    command = [sys.executable, "-c", program, *words.split()]

    shown = subprocess.run(command, capture_output=True, text=True, check=True, cwd=tmp_path).stdout

    assert needless & set(shown.splitlines()[-1].split()) == set()


@pytest.mark.parametrize("path", ["", "pipeline", "status"])
def test_help_all_is_the_help_where_that_leaves_nothing_out(path):
    usual, whole = (gpuyard(*path.split(), flag).stdout for flag in ("--help", "--help-all"))

    assert whole == usual and "--help-all" not in usual
