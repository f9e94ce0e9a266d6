"""Whole runs, with the real worker and a stand-in for Google."""

import base64
import json
import shutil
import subprocess
from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.gce_worker import plan

from gpuyard.client.client import Client
from gpuyard.core.run import Array, Code, Earlier, Job, Resources, Run, Target, Vm
from tests.support.docker_runs import until

TARGET = Target("gce", project="p", zone="europe-west4-a", bucket="results", max_vms=2)
SECRET = "planted-5ecret-v4lue"
ACCOUNT = "1-compute@developer.gserviceaccount.com"


def sh(script, **fields):
    return Job("job", ("sh", "-ec", script), **fields)


def submit(job, **fields):
    return Client().submit(Run("r", (job,), **fields), TARGET, {"TOKEN": SECRET})


def states(record):
    return {task.index: task.state for task in Client().status(record).tasks}


def fetched(record, folder):
    Client().fetch(record, "job", folder)
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_a_run_that_is_preempted_in_mid_write_resumes_from_its_last_whole_checkpoint(project, tmp_path):
    script = f"""
        cd "$GPUYARD_OUTPUT"; printf good > ckpt.pt
        until [ -e {tmp_path}/go ]; do sleep 0.02; done
        exec 3> ckpt.pt; printf 'longer, but cut' >&3; : > {tmp_path}/stalled; exec sleep 600"""
    record = submit(sh(script))
    with project.booted(*project.vms) as worker:
        until(lambda: b"good" in project.objects.copy().values())
        (tmp_path / "go").touch()
        until((tmp_path / "stalled").exists)
        project.preempted = True
        worker.shut_down()

    assert fetched(record, tmp_path / "out") == {"ckpt.pt": "good", ".unfinished/ckpt.pt": "longer, but cut"}
    assert "preempted; 'ckpt.pt' may be cut short" in Client().status(record).tasks[0].reason
    project.preempted = False
    again = submit(sh('cd "$GPUYARD_OUTPUT"; ls -A; cat ckpt.pt'), continues=Earlier(record.work, "job"))
    project.run()
    assert b"".join(Client().log(again, "job")) == b"ckpt.pt\ngood"


@pytest.fixture
def code(tmp_path):
    (folder := tmp_path / "source").mkdir()
    for name in ("same", "edited"):
        (folder / name).write_text("as sent")
    return Code(str(folder))


def test_what_a_job_writes_in_its_snapshot_comes_back_without_caches(project, code, tmp_path):
    script = "mkdir out .venv; printf model > out/model.pt; printf new > edited; : > .venv/x"
    record = submit(sh(script, code=code))
    project.run()

    assert fetched(record, tmp_path / "out") == {"out/model.pt": "model", "edited": "new"}
    assert not [name for name in project.versions if ".venv" in name]


def test_an_arrays_tasks_do_not_overwrite_what_each_writes_in_the_snapshot(project, code, tmp_path):
    record = submit(sh('[ ! -e model.pt ]; printf "$GPUYARD_ARRAY_INDEX" > model.pt', code=code, array=Array(3)))
    project.run()

    found = fetched(record, tmp_path / "out")
    assert sorted(found.values()) == ["0", "1", "2"] and all(name.endswith("/model.pt") for name in found)
    assert not [name for name in project.versions if name.endswith("/same")]


def test_a_tasks_checkpoint_in_its_own_copy_outlives_a_cut_one_that_is_moved_to_the_output(project, code, tmp_path):
    script = f"""
        mkdir -p .gpuyard/tasks/0; cp -p same .gpuyard/tasks/0; cd .gpuyard/tasks/0; printf good > ckpt.pt
        until [ -e {tmp_path}/go ]; do sleep 0.02; done
        trap 'printf cu > ckpt.pt; mkdir "$GPUYARD_OUTPUT/0"; mv ckpt.pt "$GPUYARD_OUTPUT/0"; exit' TERM
        : > {tmp_path}/waits; while :; do sleep 0.02 || :; done"""
    record = submit(sh(script, code=code))
    with project.booted(*project.vms) as worker:
        until(lambda: b"good" in project.objects.copy().values())
        (tmp_path / "go").touch()
        until((tmp_path / "waits").exists)
        worker.shut_down()

    assert fetched(record, tmp_path / "out") == {".snapshot/tasks/0/ckpt.pt": "good", ".unfinished/0/ckpt.pt": "cu"}


@pytest.mark.parametrize("end", ["succeeded", "failed", "cancelled"])
def test_secrets_are_never_readable_in_the_bucket_and_go_with_the_run(project, tmp_path, end):
    record = submit(sh(f'[ "$TOKEN" = "$(cat {tmp_path}/expected)" ]', secrets=("TOKEN",)))
    (tmp_path / "expected").write_text(SECRET)
    everywhere = repr([project.versions, project.vms])
    assert SECRET not in everywhere
    (pad,) = json.loads(next(iter(project.vms.values()))[plan.PADS]).values()
    assert pad not in repr(project.versions) and repr(base64.b64decode(pad)) not in everywhere
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and pad.encode() in path.read_bytes()]

    {"succeeded": project.run, "failed": project.vms.clear, "cancelled": lambda: Client().cancel(record)}[end]()

    assert states(record) == {None: end}
    assert not project.list(plan.prefix(record.id) + plan.SECRETS)


def test_secrets_that_no_metadata_could_hold_are_refused(project):
    with pytest.raises(GpuyardError, match="too large"):
        Client().submit(Run("r", (sh("true", secrets=("TOKEN",)),)), TARGET, {"TOKEN": "x" * 200_000})

    assert (project.vms, project.objects) == ({}, {})


def test_a_sparse_array_runs_its_own_indices_with_the_launcher_script(project, tmp_path):
    script = 'echo "$GPUYARD_JOB_ID" > "$GPUYARD_OUTPUT/$GPUYARD_ARRAY_INDEX"'
    record = submit(sh(script, array=Array(3, numbers=(1, 3, 8)), launcher="script"))
    first, second = project.vms
    project.run()

    assert {task.index: task.nodes for task in Client().status(record).tasks} == {1: first, 3: second, 8: first}
    assert fetched(record, tmp_path / "out") == {index: f"gpuyard-{record.id}-job-{index}\n" for index in "138"}


@pytest.mark.parametrize("code", [0, 143])
def test_tasks_that_a_cancel_stops_before_their_worker_knows_are_cancelled(project, tmp_path, monkeypatch, code):
    monkeypatch.setattr("gpuyard.backends.gce.render.UPLOAD_EVERY_S", 600)
    script = f": > {tmp_path}/begun; until [ -e {tmp_path}/go ]; do sleep 0.02; done; exit {code}"
    record = submit(sh(script, array=Array(3)))
    with project.booted(min(project.vms)):
        until((tmp_path / "begun").exists)
        Client().cancel(replace(record, folder=shutil.copytree(record.folder, tmp_path / "on-another-machine")))
        (tmp_path / "go").touch()

    assert states(record) == dict.fromkeys(range(3), "cancelled")


def test_one_who_only_looks_changes_nothing(project):
    record = submit(sh("true", array=Array(2), secrets=("TOKEN",)))
    project.vms.clear()
    before = dict(project.objects)

    assert Client().statuses([record], look_only=True)[0].state == "failed"
    assert (project.vms, project.objects) == ({}, before)


def test_a_run_of_the_first_format_is_still_read(project, tmp_path):
    record = submit(sh("true"))
    task = {"state": "succeeded", "code": 0, "reason": "", "vm": project.vms.popitem()[0]}
    report = {"format": 1, "tasks": {"job/task": task}, "finished": ["job"]}
    project.put(f"{plan.prefix(record.id)}reports/{task['vm']}.json", json.dumps(report).encode())
    project.put(f"{plan.prefix(record.id)}results/job/a", b"old")

    assert (states(record), fetched(record, tmp_path / "out")) == ({None: "succeeded"}, {"a": "old"})


NO_ROLE = {
    "get-iam-policy": {"bindings": [{"role": "roles/owner", "members": ["user:ada@example.com"]}]},
    "project-info": {"defaultServiceAccount": ACCOUNT},
}
WITH_ROLE = {**NO_ROLE, "get-iam-policy": {"bindings": [{"members": [f"serviceAccount:{ACCOUNT}"]}]}}
CLOSED = {"subnets": {"network": "n"}, "routers": [{"network": "other", "nats": [{}]}]}
TO_GOOGLE = {**CLOSED, "subnets": {"network": "n", "privateIpGoogleAccess": True}}
WITH_NAT = {**CLOSED, "routers": [{"network": "n", "nats": [{}]}]}
PRIVATE = Vm(private_address=True)


@pytest.mark.parametrize(
    ("descriptions", "job", "refusal"),
    [
        (NO_ROLE, sh("true"), f"{ACCOUNT}, which has no role"),
        (NO_ROLE, sh("true", vm=Vm(service_account=ACCOUNT)), None),
        (WITH_ROLE, sh("true"), None),
        ({"project-info": NO_ROLE["project-info"]}, sh("true", vm=PRIVATE), None),
        (CLOSED, sh("true", vm=PRIVATE), "neither Private Google Access nor Cloud NAT"),
        (CLOSED, sh("true"), None),
        (TO_GOOGLE, sh("true", vm=PRIVATE), None),
        (TO_GOOGLE, sh("true", vm=PRIVATE, image="busybox"), "could not install Docker"),
        (WITH_NAT, sh("true", vm=PRIVATE, image="busybox"), None),
    ],
)
def test_a_vm_that_could_do_nothing_is_not_created(project, descriptions, job, refusal):
    project.descriptions = descriptions
    if refusal:
        with pytest.raises(GpuyardError, match=refusal):
            submit(job)
    else:
        submit(job)

    assert (bool(project.vms), bool(project.objects)) == (not refusal,) * 2


@pytest.mark.parametrize(
    ("programs", "gpus", "said"),
    [
        ({"apt-get": 'echo "$*" >> calls', "nvidia-ctk": ""}, 1, "installing Docker"),
        ({"apt-get": "echo no such host; exit 100"}, 0, "no such host\ngpuyard: Docker could not be installed"),
        ({"docker": ""}, 1, "lacks NVIDIA's container toolkit"),
        ({}, 0, "no apt-get"),
        ({"docker": ""}, 0, ""),
    ],
)
def test_a_vm_gets_docker_or_says_what_it_lacks(tmp_path, programs, gpus, said):
    job = sh("true", image="busybox", resources=Resources(gpus_per_node=gpus))
    script = Client().prepare(Run("r", (job,)), TARGET, ask=False)[1].files["jobs/job/get-docker.sh"]
    for name, text in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)

    done = subprocess.run(
        [shutil.which("bash"), "-c", script], cwd=tmp_path, env={"PATH": str(tmp_path)}, capture_output=True, text=True
    )

    assert said in done.stderr and (done.returncode == 0) == (said in ("", "installing Docker"))
    assert said != "installing Docker" or "docker.io" in (tmp_path / "calls").read_text()
