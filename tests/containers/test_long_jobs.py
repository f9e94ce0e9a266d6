"""Checkpoints, code and interactive shells are the same under every runtime."""

from dataclasses import replace

import pytest

from gpuyard.core.run import Checkpoint, Code
from tests.cluster.long_jobs import EARLY, ENDLESS, MINUTE, SMALL, TRAIN, jobs  # noqa: F401
from tests.cluster.slurm import eventually

# ruff: noqa: F811

ROOMY = replace(SMALL, memory_mib=500)


@pytest.fixture
def contained(image_uri, registry, runtime, monkeypatch):
    for name, value in registry.environment.items():
        monkeypatch.setenv(name, value)
    return {"image": image_uri, "runtime": runtime}


@pytest.mark.slow
def test_a_container_saves_on_two_nodes_and_resumes_with_its_image_code_and_secrets(jobs, contained, tmp_path):
    (tmp_path / "version").write_text("first\n")
    resources = replace(MINUTE, nodes=2, memory_mib=ROOMY.memory_mib)
    script = f'echo "$PWD $(cat version)"; {TRAIN}'

    record = jobs.start(
        script, resources, replace(EARLY, before_s=48), secrets=("TOKEN",), code=Code(str(tmp_path)), **contained
    )
    (tmp_path / "version").write_text("edited\n")

    assert jobs.end(record).state == "succeeded"
    lines = jobs.lines(record)
    assert lines.count("/code first") == 4
    assert [(words[1], words[4], words[6]) for words in map(str.split, lines) if "resumed" in words] == [
        ("2", "1", "hush")
    ] * 2


@pytest.mark.slow
def test_a_container_that_gets_only_term_still_saves(jobs, contained):
    record = jobs.start(ENDLESS.replace("echo saved", "ls /inside-the-image"), ROOMY, Checkpoint(), **contained)

    # This is all that the tasks see of a preemption with a grace time.
    jobs.slurm.sh(f"scancel --signal=TERM {jobs.at_work(record)}")

    assert jobs.end(record).state == "cancelled"
    eventually(lambda: "/inside-the-image" in jobs.lines(record), 5)


@pytest.mark.slow
def test_an_interactive_shell_is_in_the_container(jobs, contained):
    typed = 'test -t 0 -a -e /inside-the-image && echo "<$TOKEN $FROM_IMAGE>"; exit\n'

    shown, code, record = jobs.interact(typed, resources=ROOMY, secrets=("TOKEN",), **contained)

    assert "<hush baked in>" in shown and code == 0
    assert jobs.end(record).state == "succeeded"
