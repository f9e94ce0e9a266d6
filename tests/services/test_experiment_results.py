"""Sweeps of real processes, through the command, to their report and their Slack thread."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gpuyard.client.client import Client
from gpuyard.formats.experiments.report import metrics
from tests.support.slack import TOKEN, running_slack

SWEEP = """\
meta_job_args:
  {project_name: "<!channel>", experiment_type: hyperparameter-search, base_train_fname: train.py,
   base_train_config: base.json, experiment_dir: out}
param_search_args:
  search_logging: {eval_metrics: [acc, twice]}
  search_resources: {random_seeds: [7]}
  search_config: {search_type: Grid, search_params: {categorical: {x: [0.25, 0.9]}}}
"""
ARGUMENTS = """\
import json, os, sys, time
given = dict(zip(sys.argv[1::2], sys.argv[2::2]))
x = json.load(open(given["-config"]))["train_config"]["x"]
"""
PRINTS = """\
print("performance:", x, "acc", dict(os.environ))
while os.path.exists(os.environ["HOME"] + "/hold"):
    time.sleep(0.05)
"""
LOGS = """\
from mle_logging import MLELogger
log = MLELogger(given["-exp_dir"], config_fname=given["-config"], seed_id=int(given.get("-seed", 0)))
for step in range(3):
    log.update({"step": step}, {"acc": x * step / 2, "twice": x * step}, save=True)
"""


class Laptop:
    def __init__(self, home, slack):
        self.home, self.slack, self.project, self.said = home, slack, home / "project", ""
        self.project.mkdir()
        self.write(PRINTS)
        (self.project / "sweep.yaml").write_text(SWEEP)
        (self.project / "base.json").write_text('{"train_config": {"x": 0.5}}')
        config = f'[general]\nuse_slack_bot = true\n[slack]\nslack_token = "{TOKEN}"\nuser_name = "alice"\n'
        (home / "config.toml").write_text(config)
        self.client = Client(home / "records")
        self.environment = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(home),
            "GPUYARD_HOME": str(home / "records"),
            "GPUYARD_CONFIG": str(home / "config.toml"),
            "GPUYARD_SLACK_URL": slack.url,
        }

    def write(self, script):
        (self.project / "train.py").write_text(ARGUMENTS + script)

    def start(self, *words):
        command = [Path(sys.executable).with_name("gpuyard"), *words]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=self.project, env=self.environment, start_new_session=True, **pipes)

    def run(self, *words, code=0):
        with self.start(*words) as process:
            said = process.communicate(timeout=120)[0]
        self.said += said
        assert process.returncode == code, said
        return said

    @property
    def record(self):
        return self.client.records.find(None)

    def until(self, condition):
        deadline = time.monotonic() + 90
        while not condition():
            assert time.monotonic() < deadline, [self.slack.messages, self.run("status"), self.run("logs")]
            time.sleep(0.1)

    def until_notified(self):
        self.until(lambda: all(task.state.ended for task in self.client.status(self.record).tasks))

    def thread(self):
        """The first word of each message, and whether it came from here."""
        first, *replies = self.slack.messages
        assert "thread_ts" not in first and all(each["thread_ts"] == first["ts"] for each in replies)
        return [(each["text"].partition(":")[0], each["from_client"]) for each in self.slack.messages]

    def holding_the_token(self):
        files = [path for path in self.home.rglob("*") if path.is_file()]
        return [path.name for path in files if TOKEN.encode() in path.read_bytes()]


@pytest.fixture
def laptop(tmp_path):
    with running_slack() as slack:
        yield Laptop(tmp_path, slack)
        (tmp_path / "hold").unlink(missing_ok=True)


def test_the_end_is_posted_once_with_the_client_killed(laptop):
    (laptop.home / "hold").touch()
    laptop.run("experiment", "run", "sweep.yaml", "--dry-run")
    assert not laptop.slack.calls
    with laptop.start("experiment", "run", "sweep.yaml") as client:
        assert any("Started run" in line for line in client.stdout)
        os.killpg(client.pid, signal.SIGKILL)
    laptop.until(lambda: metrics.live(laptop.client, laptop.record).get("b_1_eval_0/seed_7") == {"acc": [0.25]})
    commands = subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, text=True).stdout.splitlines()
    assert [command for command in commands if TOKEN in command] == []

    (laptop.home / "hold").unlink()
    laptop.until(lambda: len(laptop.slack.messages) == 2)
    laptop.until_notified()
    laptop.run("experiment", "report")

    # On a very slow machine the start is left to the target.
    assert laptop.thread() in [[("Started", here), ("Finished", False)] for here in (True, False)]
    start, end = (each["text"] for each in laptop.slack.messages)
    assert laptop.record.id in start and "&lt;!channel&gt;" in start
    assert "2 trials: 2 ok.\nBest: b_1_eval_1, acc 0.9 (x=0.9)" in end
    assert json.loads((laptop.project / "out/best_config.json").read_text()) == {"train_config": {"x": 0.9}}
    assert laptop.holding_the_token() == ["config.toml"] and TOKEN not in laptop.said


def test_the_client_posts_the_failure_that_the_target_could_not(laptop):
    laptop.slack.trouble = lambda _, from_client: None if from_client else 503
    laptop.write("")
    (laptop.project / "out").mkdir()
    (laptop.project / "out/ranking.csv").write_text("earlier")

    assert "No trial gave a usable acc" in laptop.run("experiment", "run", "sweep.yaml", code=1)
    laptop.until_notified()
    laptop.run("status", code=1)

    assert laptop.thread() == [("Started", True), ("Failed", True)]
    assert (laptop.project / "out/ranking.csv").read_text() == "earlier"


@pytest.mark.slow
def test_the_target_starts_the_thread_where_slack_hangs_for_the_client(laptop):
    laptop.slack.trouble = lambda _, from_client: "hang" if from_client else None

    assert "did not take the start message" in laptop.run("experiment", "run", "sweep.yaml")
    laptop.until_notified()

    assert laptop.thread() == [("Started", False), ("Finished", False)]


@pytest.mark.slow
def test_a_run_succeeds_while_its_notify_job_hangs(laptop):
    laptop.slack.trouble = lambda _, from_client: None if from_client else "hang"

    laptop.run("experiment", "run", "sweep.yaml")
    assert "(sweep): succeeded" in laptop.run("status") and laptop.thread() == [("Started", True)]
    laptop.slack.closing.set()
    laptop.until_notified()
    for process in [laptop.start("experiment", "report") for _ in range(3)]:
        process.communicate()

    assert laptop.thread() == [("Started", True), ("Finished", True)]


@pytest.mark.slow
def test_a_cancelled_run_is_told_from_here(laptop):
    (laptop.home / "hold").touch()
    laptop.run("experiment", "run", "sweep.yaml", "--detach")
    laptop.until(lambda: metrics.live(laptop.client, laptop.record))

    laptop.run("cancel", laptop.record.id)
    laptop.until_notified()
    laptop.run("experiment", "report", code=1)

    assert laptop.thread() == [("Started", True), ("Cancelled", True)]


@pytest.mark.slow
def test_the_files_of_the_real_mle_logging_are_read_here_and_on_the_target(laptop, tmp_path_factory):
    venv = os.environ.get("GPUYARD_MLE_LOGGING_VENV")
    if not venv:
        subprocess.run([sys.executable, "-m", "venv", venv := str(tmp_path_factory.mktemp("venv"))], check=True)
        subprocess.run([f"{venv}/bin/pip", "install", "--quiet", "mle-logging"], check=True)
    laptop.write(LOGS)
    job = f"single_job_args: {{use_venv_venv: true, env_name: {venv}}}\n"
    (laptop.project / "sweep.yaml").write_text(SWEEP + job)
    single = SWEEP.partition("param_search")[0].replace("hyperparameter-search", "single-config")
    (laptop.project / "single.yaml").write_text(single.replace("out}", "one}") + job)

    laptop.run("experiment", "run", "sweep.yaml")
    laptop.until_notified()
    laptop.run("experiment", "run", "single.yaml")
    laptop.until_notified()

    for folder, scores in (("out", {"acc": 0.9, "twice": 1.8}), ("one", {"acc": 0.5, "twice": 1})):
        assert json.loads((laptop.project / folder / "ranking.json").read_text())["evaluations"][0]["scores"] == scores
    assert "acc 0.9" in laptop.slack.messages[1]["text"] and not laptop.slack.messages[1]["from_client"]
