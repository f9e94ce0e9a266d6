"""What the command shows of the log, with and without --debug, and what the API leaves alone."""

import json
import logging
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from click.testing import CliRunner

import gpuyard
from gpuyard import log
from gpuyard.cli import main
from gpuyard.cli.common.commands import command
from tests.support.messages import logged

SECRET = "s3cr3t-of-the-test"
SUBMIT = ("--backend", "local", "--secret", "TOKEN", "--wait", "--", "sh", "-c", 'test -n "$TOKEN"')


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path))
    monkeypatch.setenv("TOKEN", SECRET)
    monkeypatch.chdir(tmp_path)


def run(function, *words):
    return CliRunner().invoke(command(example="")(function), words)


@pytest.mark.parametrize("start", [("--debug", "submit"), ("submit", "--debug")])
def test_debug_shows_what_is_run_and_no_secret(start):
    result = CliRunner().invoke(main, [*start, *SUBMIT])

    assert result.exit_code == 0, result.output
    assert "Debug: Running with /bin/sh -c" in result.stderr
    assert "Debug:" not in result.stdout
    assert SECRET not in result.output


def test_debug_shows_where_an_error_came_from_but_not_the_text_of_its_cause():
    def fail():
        try:
            int(SECRET)
        except ValueError:
            raise GpuyardError("The token is no number.") from None

    plain, shown = run(fail).stderr, run(fail, "--debug").stderr

    assert "Traceback" not in plain
    assert "Traceback of GpuyardError" in shown and "Traceback of ValueError" in shown and __file__ in shown
    assert SECRET not in shown


def test_messages_have_their_level_in_front_and_no_control_characters():
    def talk():
        log.logger.debug("hidden")
        log.logger.info("100% of\nit")
        for _ in range(2):
            log.logger.warning("\x1b[2Jcareful")
        log.logger.error("broken")

    assert run(talk).stderr == "100% of\nit\nWarning: \\x1b[2Jcareful\nError: broken\n"


def test_the_api_logs_bare_warnings_and_adds_no_handler(caplog):
    before = list(logging.getLogger().handlers)

    gpuyard.dry_run(["true"], env={"HF_TOKEN": SECRET})

    assert [(each.name, each.levelname) for each in caplog.records] == [("gpuyard", "WARNING")]
    assert caplog.messages[0].startswith("HF_TOKEN looks like a secret")
    assert (logging.getLogger().handlers, log.logger.handlers) == (before, [])


def test_one_thread_does_not_capture_the_warnings_of_another():
    shown = logged()

    with log.captured_warnings() as captured, ThreadPoolExecutor() as pool:
        log.logger.warning("mine")
        pool.submit(log.logger.warning, "another's").result()

    assert (captured, shown) == (["mine"], ["Warning: another's"])


def test_a_role_gives_its_warnings_to_ansible(tmp_path):
    model = {"name": "m", "dockerfile": "image", "scripts": "run.sh", "dockercontext": ".", "tagz": []}
    (tmp_path / "models.json").write_text(json.dumps([model]))
    (tmp_path / "image.Dockerfile").write_text("# CONTEXT {}\nFROM busybox\n")
    (tmp_path / "run.sh").write_text("true\n")
    variables = json.dumps({"gpuyard_models_project": str(tmp_path), "gpuyard_models_tags": ["m"]})
    playbook = ["ansible-playbook", "--check", "-i", "localhost,", "-c", "local", "playbooks/run_models.yml"]

    done = subprocess.run([*playbook, "-e", variables], cwd=Path(__file__).parents[3], capture_output=True, text=True)

    assert done.returncode == 0, done.stdout
    assert re.search(r"^\[WARNING\]: \S*models.json.*tagz", done.stderr, re.MULTILINE)
    assert "tagz: unknown" not in done.stdout
