"""`gpuyard pipeline start` on the lab's Slurm, from this machine, with an image that only this machine's engine has."""

import ipaddress
import json
import re

import pytest

from gpuyard.lab.cluster import USER
from tests.cluster.slurm import eventually
from tests.support.azurite import running_azurite
from tests.support.engine import busybox_image
from tests.support.pipelines import fails_in_the_middle_and_resumes, reruns, states, write
from tests.support.registry import entry, make_image

SMALL = {"requests": {"memory": "1100Mi"}}


@pytest.fixture(scope="module")
def image():
    with busybox_image() as name:
        yield name


@pytest.fixture
def start(gpuyard, image):
    words = ("pipeline", "start", "--backend", "slurm", "--host", "controller", "--image", image, "--format", "json")
    return lambda file, *more, env=None: gpuyard(*words, "-f", file, *more, env=env)


@pytest.fixture
def chosen(controller):
    """The node that Slurm would take last, with a feature that no other has."""
    node, features = controller.check_output("sinfo --noheader --Node --format='%N %f'").splitlines()[-1].split()
    update = f"scontrol update NodeName={node}"
    more = f"{features},instance-type_gpu-optimized"
    controller.check_output(f"{update} AvailableFeatures={more} ActiveFeatures={more}")
    yield node
    controller.check_output(f"{update} ActiveFeatures={features} && {update} AvailableFeatures={features}")


def test_the_example_gives_dockers_bytes_after_it_fails_in_the_middle_and_resumes(gpuyard, start, lab, tmp_path):
    gateway = next(iter(ipaddress.ip_network(lab.record.subnet).hosts()))
    (tmp_path / "azurite").mkdir()

    with running_azurite(tmp_path / "azurite", str(gateway)) as azurite:
        fails_in_the_middle_and_resumes(
            gpuyard, lambda *words: start(*words, env=azurite.environment), azurite, tmp_path
        )


def test_it_finishes_with_the_client_gone_on_nodes_with_the_selectors_features(gpuyard, start, alice, chosen, tmp_path):
    selector = {"nvidia": "true", "instance-type": "gpu-optimized"}
    placed = {"node_selector": selector, "tolerations": [{"key": "gpu", "operator": "Exists"}]}
    stages = [
        {"name": "first", "command": "sleep 2", "resources": SMALL, **placed},
        {"name": "last", "command": "echo the end", "resources": SMALL, "depends_on": ["first"], **placed},
    ]

    done = start(write(tmp_path, stages), "--detach")

    run = json.loads(done.stdout)
    assert done.stderr.count("tolerations of stages 'first', 'last': ") == 1
    # Nothing of gpuyard's runs on this machine meanwhile.
    eventually(lambda: "the end" in alice.run(f"cat {run['work']}/jobs/last/output.log").stdout, seconds=180)
    ended = gpuyard("status", run["id"], "--wait", "--format", "json")
    assert states(ended) == {"first": "succeeded", "last": "succeeded"}
    assert [stage["nodes"] for stage in json.loads(ended.stdout)["stages"]] == [chosen, chosen]

    nowhere = start(write(tmp_path, [{**stages[0], "node_selector": {"amd": "true"}}]))

    assert nowhere.returncode == 1 and re.search("Slurm refused .*feature", nowhere.stderr)


@pytest.mark.slow
def test_a_resume_sees_that_a_registrys_tag_has_moved(start, registry, tmp_path):
    file = write(tmp_path, [{"name": "a", "command": "cat /build", "resources": SMALL}], "moving")

    def with_build(number, *flags):
        (tmp_path / number).mkdir()
        registry.push(make_image(tmp_path / number, [[entry("build", f"build {number}\n")]]), "team/moving:1")
        return run(*flags)

    def run(*flags):
        return start(file, "--image", f"{registry.address}/team/moving:1", *flags, env=registry.environment)

    first, same, moved = with_build("1"), run("--resume"), with_build("2", "--resume")

    assert "[a] build 1" in first.stderr and json.loads(same.stdout)["up_to_date"]
    assert reruns(moved) == {"a": "its image changed"} and "[a] build 2" in moved.stderr


@pytest.mark.slow
def test_the_playbook_runs_a_pipeline_as_a_user(playbook, alice, image, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUYARD_HOME", str(tmp_path / "home"))
    output = {"outputs": [{"name": "who", "path": "/out/who"}]}
    file = write(
        tmp_path, [{"name": "a", "command": "sh -c 'id -u > /out/who'", "resources": SMALL, "artifacts": output}]
    )
    given = {"backend": "slurm", "file": str(file), "image": image, "user": USER, "time": "5m"}

    def play(**more):
        variables = {f"gpuyard_pipeline_{name}": value for name, value in (given | more).items()}
        return playbook(name="playbooks/pipeline.yml", variables=variables)

    first, again = play(), play(resume=True)

    run_id = re.search(r"Started run (\S+)\.", first.output)[1]
    assert first.code == 0 and again.code == 0 and f"run {run_id} is up to date" in again.output
    written = alice.check_output(f"cat .local/share/gpuyard/work/{run_id}/artifacts/who/who")
    assert written == alice.check_output("id -u")
