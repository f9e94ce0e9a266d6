"""`gpuyard pipeline start --backend local`: real processes in real mount namespaces, with a real Azurite."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.azurite import running_azurite
from tests.support.docker_runs import until
from tests.support.pipelines import TEXT, diamond, expected_report, reruns, states, write


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def gpuyard(tmp_path):
    def run(*words):
        command = [*run.under, Path(sys.executable).with_name("gpuyard"), *map(str, words)]
        done = subprocess.run(command, env=os.environ | run.env, capture_output=True, text=True, timeout=300)
        print(done.stdout, done.stderr)
        return done

    run.env = {"GPUYARD_HOME": str(tmp_path / "home"), "GPUYARD_HOST": "", "GPUYARD_FOLDER": ""}
    run.under = []
    return run


@pytest.fixture
def start(gpuyard):
    return lambda file, *more: gpuyard("pipeline", "start", "-f", file, "--backend=local", "--format=json", *more)


def stage(name, script, inputs=(), outputs=(), **more):
    paths = {"inputs": dict(inputs), "outputs": dict(outputs)}
    artifacts = {key: [{"name": name, "path": str(path)} for name, path in paths[key].items()] for key in paths}
    return {"name": name, "type": "custom", "command": shlex.join(["sh", "-c", script]), "artifacts": artifacts, **more}


def test_the_example_fails_in_the_middle_and_resumes_and_leaves_the_host_alone(gpuyard, start, project, tmp_path):
    before = set(os.listdir("/"))
    with running_azurite(tmp_path) as azurite:
        gpuyard.env |= azurite.environment
        azurite.container({"words.txt": TEXT}, name="texts")
        azurite.container({}, name="reports")

        first = start(diamond(project, rank={"params": {"TOP": "many"}}))
        second = start(diamond(project), "--resume")

        assert azurite.blobs("reports") == {"report.txt": expected_report()}
    assert states(first) == {"split": "succeeded", "count": "succeeded", "rank": "failed", "report": "skipped"}
    assert first.returncode == 1 and "the image localhost:1/none:1 is not used" in first.stderr
    assert second.returncode == 0 and reruns(second) == {"rank": "it failed", "report": "it was skipped"}
    assert gpuyard("fetch", json.loads(second.stdout)["id"], tmp_path / "out", "--artifact", "report").returncode == 0
    assert (tmp_path / "out/report").read_bytes() == expected_report()
    assert set(os.listdir("/")) == before


def test_the_hosts_files_at_an_artifacts_path_are_neither_taken_nor_changed(start, project, tmp_path):
    (host := tmp_path / "the host").mkdir()
    for name in ("made", "stale", "beside"):
        (host / name).write_text(f"host's {name}\n")
    go = f"cd {shlex.quote(str(host))}"
    stages = [
        stage("make", f"{go} && cat beside > made && touch stray", outputs={"made": host / "made"}),
        stage("read", f"{go} && cat stale && echo x > stale", {"made": host / "stale"}, depends_on=["make"]),
        stage("forget", "true", outputs={"stale": host / "stale"}),
    ]

    done = start(write(project, stages))

    assert states(done) == {"make": "succeeded", "read": "succeeded", "forget": "failed"}
    assert "[read] host's beside" in done.stderr and 'it has no output "stale"' in done.stderr
    assert {each.name: each.read_text() for each in host.iterdir()} == {
        name: f"host's {name}\n" for name in ("made", "stale", "beside")
    }


def test_stages_run_in_a_copy_of_the_project_and_a_change_to_it_reruns_them(start, project):
    (project / "say.sh").write_text("echo one; touch written")
    file = write(project, [stage("say", "sh say.sh")])

    assert "[say] one" in start(file).stderr and not (project / "written").exists()
    assert json.loads(start(file, "--resume").stdout)["up_to_date"]

    (project / "say.sh").write_text("echo two")
    again = start(file, "--resume")

    assert reruns(again) == {"say": "its code changed"} and "[say] two" in again.stderr

    (project / "say.sh").chmod(0o755)

    assert reruns(start(file, "--resume")) == {"say": "its code changed"}


def test_a_cancelled_stage_leaves_no_artifact(gpuyard, start, project, tmp_path):
    script = "trap 'exit 0' TERM; echo half > /out/a; echo up; sleep 300 & wait"
    run = json.loads(start(write(project, [stage("slow", script, outputs={"a": "/out/a"})]), "--detach").stdout)["id"]
    until(lambda: "up" in gpuyard("logs", run).stdout)

    assert gpuyard("cancel", run).returncode == 0
    assert states(gpuyard("status", run, "--format=json")) == {"slow": "cancelled"}
    assert not list(tmp_path.glob("home/work/*/artifacts/a"))


def test_without_user_namespaces_a_stage_fails_before_its_command(gpuyard, start, project, tmp_path):
    (tmp_path / "unshare").write_text("#!/bin/sh\necho 'unshare: Operation not permitted' >&2; exit 1")
    (tmp_path / "unshare").chmod(0o755)
    gpuyard.env["PATH"] = f"{tmp_path}:{os.environ['PATH']}"

    done = start(write(project, [stage("a", "echo started", outputs={"a": "/out/a"}), stage("b", "true")]))

    assert states(done) == {"a": "failed", "b": "succeeded"} and "[a] started" not in done.stderr
    assert "Allow user namespaces" in json.loads(done.stdout)["stages"][0]["reason"]


def test_an_image_and_a_path_above_the_work_folder_are_refused(start, project, tmp_path):
    file = write(project, [stage("a", "true", outputs={"a": tmp_path})])

    assert "runs no containers. Leave out the image" in start(file, "--image=busybox").stderr
    assert "would hide the work folder" in start(file).stderr


def test_a_mount_is_where_it_was_asked_for_and_may_be_read_only(gpuyard, project):
    (project / "a").write_text("given\n")
    script = "cat /gpuyard-in/a > /gpuyard-out/b && ! touch /gpuyard-in/c"
    mounts = f"--mount={project}:/gpuyard-in:ro", f"--mount={project}:/gpuyard-out"

    assert gpuyard("submit", "--backend=local", "--wait", *mounts, "--", "sh", "-c", script).returncode == 0
    assert {each.name: each.read_text() for each in project.iterdir()} == {"a": "given\n", "b": "given\n"}


def test_a_mount_that_would_hide_what_a_job_writes_in_a_folder_of_the_host_fails_before_the_command(gpuyard, project):
    mount = f"--mount={project}:{project}/data"

    done = gpuyard("submit", "--backend=local", "--wait", mount, f"--workdir={project}", "--", "echo", "it ran")

    output = done.stdout + done.stderr
    assert done.returncode == 1 and "cannot mount anything below" in output and "it ran\n" not in output


def test_what_a_job_writes_beside_a_mount_point_is_kept_and_named(gpuyard, project, tmp_path):
    (project / "given").write_text("given\n")
    submit = "submit", "--backend=local", "--wait", f"--mount={project}:/gpuyard-own/data", "--"

    quiet = gpuyard(*submit, "cat", "/gpuyard-own/data/given")
    assert quiet.stdout == "given\n" and not list(tmp_path.glob("home/work/*/jobs/*/root-*"))

    done = gpuyard(*submit, "cp", "/gpuyard-own/data/given", "/gpuyard-own/model")

    [kept] = tmp_path.glob("home/work/*/jobs/*/root-*/gpuyard-own/model")
    assert kept.read_text() == "given\n" and str(kept) in done.stdout + done.stderr


def test_the_secret_of_a_stage_that_is_kept_is_not_in_the_snapshot_of_a_resume(start, project, tmp_path):
    stages = [stage("a", "true", params={"HF_TOKEN": "only-for-stage-a"}), stage("b", "false")]
    start(file := write(project, stages))

    assert reruns(start(file, "--resume")) == {"b": "it failed"}
    assert not list(tmp_path.glob(f"home/work/*/code/*/{file.name}"))


def test_a_warning_about_the_whole_file_names_it_once(start, project):
    file = write(project, [stage("a", "true")])
    file.write_bytes(file.read_bytes() + b"\n# caf\xe9\n")

    assert f"Warning: {file}: is not UTF-8" in start(file, "--dry-run").stderr


def test_a_stages_root_goes_even_with_a_read_only_folder_in_it(gpuyard, start, project, tmp_path):
    gpuyard.under = ["setpriv", "--bounding-set=-dac_override"] * (os.geteuid() == 0)
    script = "mkdir /out/a && touch /out/a/file && chmod a-w /out/a"

    done = start(write(project, [stage("a", script, outputs={"a": "/out/a"})]))

    assert states(done) == {"a": "succeeded"} and not list(tmp_path.glob("home/work/*/jobs/*/root-*"))
