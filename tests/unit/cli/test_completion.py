"""Completion in a real bash, with the script that the command prints for it."""

import os
import subprocess
import sys
from pathlib import Path

import click
import pytest

from gpuyard.cli import main
from gpuyard.core.records import Record, Records
from gpuyard.core.run import Job, Run, Target
from tests.unit.cli.test_flags_and_help import COMMANDS

TRAINING, SWEEP = "20260301-120000-000aaaaa", "20260302-120000-000bbbbb"
PRESS_TAB = """
eval "$(_GPUYARD_COMPLETE=bash_source gpuyard)"
COMP_WORDS=(gpuyard "$@") COMP_CWORD=$#
_gpuyard_completion gpuyard
printf '%s\\n' "${COMPREPLY[@]}"
"""


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path))
    for run_id, name, kind in ((TRAINING, "train", "command"), (SWEEP, "sweep", "experiment")):
        run = Run(name, (Job("job", ("true",)),), kind=kind)
        Record(run_id, run, Target(host="login.invalid"), "/work", Records(tmp_path).folder(run_id)).create()
    return tmp_path


@pytest.fixture
def tab(home):
    for program in ("ssh", "squeue", "sacct"):
        (home / program).write_text(f"#!/bin/sh\ntouch {home}/asked\n")
        (home / program).chmod(0o755)
    path = f"{home}:{Path(sys.executable).parent}:{os.environ['PATH']}"

    def press(*words):
        command = ["bash", "--norc", "-c", PRESS_TAB, "bash", *words]
        done = subprocess.run(command, env={**os.environ, "PATH": path}, capture_output=True, text=True, check=True)
        assert not (home / "asked").exists()
        return done.stdout.split()

    return press


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        (("sta",), ["status"]),
        (("submit", "--gpu"), ["--gpus", "--gpu-resource"]),
        (("status", ""), [SWEEP, TRAINING]),
        (("cancel", SWEEP, "20260301"), [TRAINING]),
        (("logs", "-f", "aa"), ["aaaaa"]),
        (("experiment", "report", ""), [SWEEP]),
    ],
)
def test_bash_completes_commands_flags_and_runs(tab, words, offered):
    assert tab(*words) == offered


def test_a_damaged_record_hides_no_other(tab, home):
    (Records(home).folder(SWEEP) / "run.json").write_text("{")

    assert tab("status", "") == [TRAINING]


def test_a_run_is_offered_with_its_name(home):
    status = main.get_command(None, "status")

    items = status.params[0].shell_complete(click.Context(status), "")

    assert [(item.value, item.help) for item in items] == [(SWEEP, "sweep"), (TRAINING, "train")]


def test_whatever_takes_a_run_completes_it():
    takers = {
        f"{path} {each.name}": each
        for path, command in COMMANDS.items()
        for each in command.params
        if "RUN" in (each.metavar or "") or "ID" in (each.metavar or "")
    }

    assert len(takers) >= 10
    assert [name for name, each in takers.items() if not each._custom_shell_complete] == []
