"""`gpuyard pipeline start` and its playbook on this machine's Docker engine, with a real Azurite."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.azurite import running_azurite
from tests.support.docker_runs import until
from tests.support.engine import busybox_image, docker
from tests.support.pipelines import (
    diamond,
    expected_report,
    fails_in_the_middle_and_resumes,
    reruns,
    states,
    write,
)

ROOT = Path(__file__).parents[2]
SECRETS = ("planted-client-3f9a", "planted-first-77c1", "planted-second-b02e", "planted-shell-5d5d")


@pytest.fixture(scope="module")
def image():
    with busybox_image() as name:
        yield name


@pytest.fixture
def gpuyard(tmp_path):
    def run(*words, program="gpuyard"):
        done = subprocess.run(
            [Path(sys.executable).with_name(program), *map(str, words)],
            env=os.environ | run.env,
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        print(done.stdout, done.stderr)  # pytest shows it when the test fails
        return done

    run.home = tmp_path / "home"
    run.env = {"GPUYARD_HOME": str(run.home), "GPUYARD_HOST": "", "GPUYARD_FOLDER": ""}
    yield run
    for record in run.home.glob("runs/*/*/*"):
        if docker("ps", "--all", "--quiet", f"--filter=label=gpuyard.run={record.name}"):
            run("cancel", record.name)


@pytest.fixture
def start(gpuyard, image):
    return lambda file, *more: gpuyard("pipeline", "start", "-f", file, "--image", image, "--format", "json", *more)


@pytest.fixture
def azurite(gpuyard, tmp_path):
    (tmp_path / "azurite").mkdir()
    with running_azurite(tmp_path / "azurite") as running:
        gpuyard.env |= running.environment
        yield running


def sh(script):
    return shlex.join(["sh", "-c", script])


def test_the_example_fails_in_the_middle_and_resumes(gpuyard, start, azurite, tmp_path):
    _, new = fails_in_the_middle_and_resumes(gpuyard, start, azurite, tmp_path)

    again = start(diamond(tmp_path), "--resume")

    assert again.returncode == 0 and json.loads(again.stdout)["up_to_date"] and json.loads(again.stdout)["id"] == new
    assert len(list(gpuyard.home.glob("runs/*/*/*"))) == 2


def test_a_change_to_a_blob_reruns_who_mounts_it_and_the_stages_own_uploads_do_not(gpuyard, start, azurite, tmp_path):
    data, other = azurite.container({"in": b"one", "out": b"old"}), azurite.container({"in": b"other"})

    def stage(name, container, script):
        mount = {"container": container, "blob_url": azurite.url, "mount_path": "/data"}
        return {"name": name, "type": "custom", "command": sh(script), "blob_storage_config": mount}

    def change(name, content):
        azurite.service.get_container_client(data).upload_blob(name, content, overwrite=True)

    copy = "cp /data/in /data/out; head -c 9000000 /dev/zero > /data/in-blocks"
    file = write(tmp_path, [stage("copy", data, copy), stage("look", other, "cat /data/in")])
    changed = {"copy": f'the blob container "{data}" has changed'}
    assert start(file).returncode == 0
    assert json.loads(start(file, "--resume").stdout)["up_to_date"]

    change("in", b"two")

    assert reruns(start(file, "--resume")) == changed and azurite.blobs(data)["out"] == b"two"
    assert reruns(start(file, "--resume", "--dry-run")) == {}
    azurite.service.get_container_client(data).delete_blob("out")
    assert reruns(start(file, "--resume", "--dry-run")) == changed
    azurite.service.delete_container(other)
    assert "cannot be listed" in reruns(start(file, "--resume", "--dry-run"))["look"]


@pytest.mark.slow
def test_a_chain_of_resumes_follows_changes_and_lost_artifacts(gpuyard, start, azurite, tmp_path):
    old, _ = fails_in_the_middle_and_resumes(gpuyard, start, azurite, tmp_path)

    changed = start(diamond(tmp_path, rank={"params": {"TOP": "2"}}), "--resume")

    assert reruns(changed) == {"rank": "its params changed", "report": 'it depends on "rank", which runs again'}
    assert azurite.blobs("reports") == {"report.txt": expected_report(2)}

    shutil.rmtree(gpuyard.home / "work" / old)
    lost = start(diamond(tmp_path), "--resume")

    assert lost.returncode == 0 and reruns(lost)["split"] == 'its artifact "words" is gone' and len(reruns(lost)) == 4
    assert azurite.blobs("reports") == {"report.txt": expected_report()}

    with busybox_image(changes=["ENV BUILD=2"]) as other:
        rebuilt = start(diamond(tmp_path), "--resume", "--image", other)

    assert rebuilt.returncode == 0 and list(reruns(rebuilt).values()) == ["its image changed"] * 4


def test_a_resumed_runs_results_have_the_kept_stages_artifacts_or_say_so(gpuyard, start, tmp_path):
    def stages(last):
        made = {"outputs": [{"name": "model", "path": "/out/model"}]}
        train = {"name": "train", "command": sh("echo weights > /out/model"), "artifacts": made}
        return write(tmp_path, [train, {"name": "tell", "command": last, "depends_on": ["train"]}])

    old = json.loads(start(stages("false")).stdout)["id"]
    new = json.loads(start(stages("true"), "--resume").stdout)["id"]

    assert gpuyard("retrieve", new, "--from=cluster", "-o", tmp_path / "whole").returncode == 0
    assert (tmp_path / "whole/.gpuyard/artifacts/model").read_text() == "weights\n"
    shutil.rmtree(gpuyard.home / "work" / old)
    lacking = gpuyard("retrieve", new, "--from=cluster", "-o", tmp_path / "lacking")
    assert lacking.returncode == 1 and '"model"' in lacking.stderr


def test_stages_overlap_get_their_own_words_and_secrets_and_never_run_twice(gpuyard, start, tmp_path):
    client, first, second, own = SECRETS
    gpuyard.env |= {"MODELHUB_CLIENT_SECRET": client, "MODELHUB_CLIENT_ID": "me", "MINE": own}
    # Backwards, so that a secret which shows is one that we let out.
    script = (
        'echo "$MODELHUB_CLIENT_SECRET $DB_PASSWORD $MINE" | rev; echo "$MODELHUB_CLIENT_ID $MLFLOW_EXPERIMENT_ID"; '
        'until [ -e "$GPUYARD_OUTPUT/go" ]; do sleep 0.1; done'
    )
    stages = [
        {"name": "Left side", "command": sh(script), "params": {"DB_PASSWORD": first}},
        {"name": "right", "command": sh(script), "params": {"DB_PASSWORD": second}},
        {"name": "words", "command": "echo $HOME '{{x}}  *' && true"},
    ]
    file = write(tmp_path, stages)

    said = [start(file, "--secret", "MINE", "--dry-run"), start(file, "--secret", "MINE", "--detach")]
    run_id = json.loads(said[1].stdout)["id"]
    both = {"Left side": "running", "right": "running", "words": "succeeded"}
    until(lambda: states(gpuyard("status", run_id, "--format", "json")) == both)
    said.append(refused := start(file, "--resume"))
    containers = docker("inspect", *docker("ps", "--quiet", f"--filter=label=gpuyard.run={run_id}").split())
    for job in ("Left-side", "right"):
        (gpuyard.home / "work" / run_id / "results" / job / "go").touch()
    said.append(ended := gpuyard("status", run_id, "--wait"))

    assert refused.returncode == 1 and f"Run {run_id} is still active" in refused.stderr
    assert ended.returncode == 0 and "Left side " in ended.stdout
    for stage, password in (("Left side", first), ("right", second)):
        assert gpuyard("logs", run_id, "--job", stage).stdout == f"{client} {password} {own}"[::-1] + "\nme 7\n"
    assert gpuyard("logs", run_id, "--job", "words").stdout == "$HOME {{x}}  * && true\n"
    kept = [path.read_text(errors="replace") for path in gpuyard.home.rglob("*") if path.is_file()]
    everything = "".join([*kept, containers, *(done.stdout + done.stderr for done in said)])
    assert not [secret for secret in SECRETS if secret in everything]


@pytest.mark.slow
def test_a_stage_that_outlives_its_work_folder_is_not_started_again(gpuyard, start, tmp_path):
    file = write(tmp_path, [{"name": "long", "command": "sleep 600"}])
    run = json.loads(start(file, "--detach").stdout)
    until(lambda: docker("ps", "--quiet", f"--filter=label=gpuyard.run={run['id']}"))
    driver = Path(run["work"], "driver.pyz")
    aside = driver.rename(tmp_path / "aside")

    refused = start(file, "--resume", "--detach")

    aside.rename(driver)
    assert refused.returncode == 1 and "is still active" in refused.stderr


def test_the_playbook_fails_with_a_stage_and_resumes(gpuyard, image, tmp_path):
    def play(last, *flags, **more):
        stages = [{"name": "a", "command": "echo from a"}, {"name": "b {{ 6 * 7 }}", "command": last}]
        given = {"file": str(write(tmp_path, stages)), "image": image, **more}
        variables = json.dumps({f"gpuyard_pipeline_{name}": value for name, value in given.items()})
        return gpuyard("playbooks/pipeline.yml", "-e", variables, *flags, program="ansible-playbook")

    checked, misspelt = play("false", "--check"), play("true", resum=True)

    assert checked.returncode == 0 and "docker run" in checked.stdout and not list(gpuyard.home.glob("runs/*"))
    assert misspelt.returncode == 2 and "is close to gpuyard_pipeline_resume" in misspelt.stdout

    failed, resumed = play("false"), play("true", resume=True)

    assert failed.returncode == 2 and "b {{ 6 * 7 }}: failed with exit code 1" in failed.stdout.partition("fatal")[2]
    assert resumed.returncode == 0 and "a is kept" in resumed.stdout and "changed=1" in resumed.stdout
    assert gpuyard("logs", "--job", "a").stdout == "from a\n"
