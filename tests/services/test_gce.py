"""The real gcloud and the real start-up script, against our own stand-in for Compute Engine and a storage emulator."""

import json
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils import packing

from gpuyard.backends.gce import gcloud, layout, render
from gpuyard.buckets import open_store, read
from gpuyard.client.client import Client
from gpuyard.core.request import NotAnswered
from gpuyard.core.run import Array, Code, Earlier, Job, Resources, Run, Target, Vm
from tests.support.backend_contract import check_the_life_of_runs
from tests.support.engine import busybox_image, docker, require_engine
from tests.support.gce import ACCOUNT, EXHAUSTED, PROJECT, REGION, SUBNET, ZONE, running_compute_engine
from tests.support.gcs import running_gcs
from tests.support.sweeps import note_the_trial, notes_of_trials

SECRET = "planted-5ecret-v4lue"
GPU = Resources(gpus_per_node=1, time_limit_s=600)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    require_engine()
    folder = tmp_path_factory.mktemp("gce")
    with running_gcs(folder) as gcs, running_compute_engine(folder, gcs) as engine:
        yield gcs, engine, engine.environment()


@pytest.fixture
def engine(servers, monkeypatch, tmp_path):
    _, engine, environment = servers
    own = {"GPUYARD_HOME": tmp_path / "home", "GPUYARD_CONFIG": tmp_path / "config.toml"}
    (tmp_path / "config.toml").touch()
    for name, value in {**environment, **own}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setattr(render, "UPLOAD_EVERY_S", 0.5)
    yield engine
    engine.reset()


@pytest.fixture
def target(servers, engine):
    return Target("gce", project=PROJECT, zone=ZONE, bucket=servers[0].bucket(), max_vms=2)


@pytest.fixture
def client(engine):
    return Client()


def sh(name, script, **fields):
    return Job(name, ("sh", "-ec", script), **fields)


def until(engine, condition):
    deadline = time.monotonic() + 180
    while not condition():
        if time.monotonic() > deadline:
            engine.reset()
            pytest.fail(f"It never came to pass. The consoles: {engine.consoles}")
        time.sleep(0.2)


def outcomes(client, record):
    return {task.label: (task.state, task.reason) for task in client.status(record).tasks}


def log(client, record, job, index=None):
    return b"".join(client.log(record, job, index)).decode()


def fetched(client, record, folder):
    client.fetch(record, record.run.jobs[0].name, folder)
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def gpuyard(*words):
    return subprocess.run([Path(sys.executable).with_name("gpuyard"), *words], capture_output=True, text=True)


@pytest.mark.slow
def test_a_sweep_finishes_by_itself_and_is_resumed(client, target, engine, tmp_path):
    (code := tmp_path / "code").mkdir()
    (code / "install.sh").write_text("echo ready > /installed\n")
    trial = """
        cd "$GPUYARD_OUTPUT"; mkdir -p "trial $GPUYARD_ARRAY_INDEX"; cd "trial $GPUYARD_ARRAY_INDEX"
        [ "$GPUYARD_ARRAY_INDEX" != 3 ] || { echo half > partial; echo broken; exit 7; }
        echo $(cat /installed ../from-pre ../../../code/pre/data) ${#TOKEN} > result"""
    gpu = {"resources": GPU, "vm": Vm(spot=True, install="install.sh"), "shares": "pre"}
    post = sh("post", 'cd "$GPUYARD_OUTPUT"; cat trial*/result | wc -l > count', shares="pre", after=("trials",))
    jobs = (
        sh("pre", 'echo data > data; echo early > "$GPUYARD_OUTPUT/from-pre"', code=Code(str(code))),
        sh("trials", trial, array=Array(5), after=("pre",), secrets=("TOKEN",), **gpu),
        post,
        sh("notify", "echo told", shares="pre", after_any=("post",)),
    )
    record = client.submit(Run("sweep", jobs), target, {"TOKEN": SECRET})
    calls = len(engine.calls())
    until(engine, lambda: not engine.vms)

    store = open_store(target.bucket)
    assert not [name for name in store.list() if SECRET.encode() in read(store, name)]
    assert SECRET not in json.dumps([engine.created, engine.calls(), engine.consoles])
    assert outcomes(client, record) == {
        "pre": ("succeeded", ""),
        **{f"trials[{index}]": ("failed" if index == 3 else "succeeded", "") for index in range(5)},
        "post": ("skipped", "trials did not succeed"),
        "notify": ("succeeded", ""),
    }, engine.consoles
    assert len(engine.calls()) == calls
    # One more than the cap, if the last to finish hands over before the other has gone.
    assert len(engine.created) == 4 and engine.most_at_once in (2, 3)
    assert (log(client, record, "trials", 3), log(client, record, "notify")) == ("broken\n", "told\n")
    results = {f"trial {index}/result": f"ready early data {len(SECRET)}\n" for index in (0, 1, 2, 4)}
    results |= {"from-pre": "early\n", "data": "data\n"}
    assert fetched(client, record, tmp_path / "first") == {**results, "trial 3/partial": "half\n"}

    mend = 'rm "$GPUYARD_OUTPUT/trial 3/partial"; cp data "$GPUYARD_OUTPUT/trial 3/result"'
    jobs = (sh("trials", mend, code=Code(str(code))), replace(post, shares="trials"))
    again = client.submit(Run("sweep", jobs, continues=Earlier(record.work, "pre")), target)
    until(engine, lambda: not engine.vms)
    assert client.status(again).state == "succeeded", log(client, again, "trials")
    assert len(engine.created) == 5
    assert fetched(client, again, tmp_path / "second") == {**results, "trial 3/result": "data\n", "count": "5\n"}


@pytest.mark.slow
def test_the_example_sweep_is_ranked_as_on_this_machine(target, engine, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[2] / "examples/experiment", tmp_path / "project"))
    note_the_trial(Path())
    # Both print something, since the emulator cannot take an empty file.
    Path("pre.sh").write_text('mkdir "$2/notes"; echo pre | tee "$2/notes/pre"')
    Path("post.sh").write_text('cat "$2"/notes/* | wc -l | tee "$2/count"')
    note = "print(1, file=open('experiments/grid/notes/' + sys.argv[2][-8:].replace('/', ''), 'w'), flush=True)\n"
    with Path("train.py").open("a") as script, Path("grid.yaml").open("a") as file:
        script.write(note)
        file.writelines(f"{step}_processing_args: {{processing_fname: {step}.sh}}\n" for step in ("pre", "post"))

    done = gpuyard("experiment", "run", "grid.yaml", "--backend=gce", f"--bucket={target.bucket}", "--max-vms=2")
    until(engine, lambda: not engine.vms)

    assert done.returncode == 0, done.stdout + done.stderr
    assert (len(notes_of_trials(Path())), Path("experiments/grid/count").read_text()) == (6, "7\n")
    assert not list(Path().glob("experiments/grid/*/*/workdir/experiments/grid/notes/pre"))
    here = gpuyard("experiment", "run", "grid.yaml", "--backend=local")
    on_vms, local = ([line for line in each.stdout.splitlines() if " 2/2 " in line] for each in (done, here))
    assert (len(on_vms), on_vms) == (3, local)


@pytest.mark.slow
def test_a_capacity_error_leaves_nothing_behind(client, target, engine):
    engine.boots, engine.refuses = False, lambda name: EXHAUSTED if name.endswith("-1") else None

    done = gpuyard("submit", "--backend=gce", f"--bucket={target.bucket}", "--gpus=l4:1", "--array=2", "--", "true")

    assert done.returncode == 1
    assert f"{ZONE} has no capacity" in done.stderr
    assert "Nothing was left behind" in done.stderr
    assert (len(engine.created), engine.vms, open_store(target.bucket).list()) == (1, {}, {})
    record = client.records.find(None)
    assert (record.target.project, record.target.zone, client.status(record).state) == (PROJECT, ZONE, "failed")


@pytest.mark.slow
def test_a_later_job_without_capacity_fails_and_so_does_one_over_its_time(client, target, engine):
    engine.refuses = lambda name: EXHAUSTED if name.endswith("-1-0") else None
    jobs = (
        sh("slow", "trap 'exit 0' TERM; sleep 600 & wait", resources=Resources(time_limit_s=1)),
        sh("big", "true", resources=GPU, after_any=("slow",)),
        sh("notify", "true", after_any=("big",)),
    )
    record = client.submit(Run("r", jobs), target)
    until(engine, lambda: not engine.vms)

    found = outcomes(client, record)
    assert [state for state, _ in found.values()] == ["timed_out", "failed", "succeeded"]
    assert "ZONE_RESOURCE_POOL_EXHAUSTED" in found["big"][1]


@pytest.mark.slow
def test_vms_that_are_preempted_vanish_or_are_cancelled(client, target, engine, tmp_path):
    script = """
        trap 'echo saved > "$GPUYARD_OUTPUT/last-$GPUYARD_ARRAY_INDEX"; exit 0' TERM
        echo begun > "$GPUYARD_OUTPUT/first"; echo begun; sleep 600 & wait"""
    jobs = (sh("work", script, array=Array(4), vm=Vm(spot=True)), sh("next", "true", after_any=("work",)))
    record = client.submit(Run("r", jobs), replace(target, max_vms=3))
    until(engine, lambda: all(log(client, record, "work", index) for index in range(3)))
    until(engine, lambda: fetched(client, record, tmp_path / "early") == {"first": "begun\n"})
    first, second, _ = sorted(engine.vms)

    engine.preempt(first)
    engine.vanish(second)
    calls, found = len(engine.calls()), outcomes(client, record)

    assert len(engine.calls()) == calls + 1
    assert found["work[0]"] == found["work[3]"] == ("failed", f"its VM {first} was preempted")
    assert (found["work[1]"][0], found["work[2]"][0], found["next"][0]) == ("failed", "running", "pending")
    assert "is gone" in found["work[1]"][1]
    assert [task.state for task in client.cancel(record).tasks] == [
        "failed",
        "failed",
        "cancelled",
        "failed",
        "cancelled",
    ]
    assert (len(engine.created), engine.vms) == (3, {})
    assert set(fetched(client, record, tmp_path / "late")) == {"first", "last-0", "last-2"}


@pytest.mark.slow
def test_a_lost_answer_creates_no_vm_twice_even_if_it_is_gone_by_then(client, target, engine, monkeypatch):
    create = gcloud.create

    def unanswered(*arguments):
        create(*arguments)
        until(engine, lambda: not engine.vms)
        raise NotAnswered("the connection broke")

    monkeypatch.setattr(gcloud, "create", unanswered)
    record = client.submit(Run("r", (sh("once", "head -c 2500000 /dev/zero | tr '\\0' x"),)), target)

    assert (len(engine.created), client.status(record).state) == (1, "succeeded")
    assert log(client, record, "once") == "x" * 2_500_000


@pytest.mark.slow
def test_a_vm_that_finds_no_plan_deletes_itself(client, target, engine, monkeypatch):
    create, store = gcloud.create, open_store(target.bucket)

    def without_plan(*arguments):
        for name in store.list():
            store.delete(name)
        create(*arguments)

    monkeypatch.setattr(gcloud, "create", without_plan)
    record = client.submit(Run("r", (sh("job", "true"),)), target)
    until(engine, lambda: not engine.vms)

    state, reason = outcomes(client, record)["job"]
    assert (state, "without a report" in reason) == ("failed", True)


@pytest.mark.slow
def test_the_cap_holds_across_runs_and_leftovers_are_listed_and_deleted(client, target, engine):
    engine.boots = False
    run = Run("r", (sh("job", "true", array=Array(9), resources=GPU, vm=Vm(spot=True)),))
    record = client.submit(run, target)
    with pytest.raises(GpuyardError, match=r"has 2 VMs running.*the cap is 2"):
        client.submit(run, target)
    stopped, working = sorted(engine.vms)
    engine.vms[stopped]["status"] = "TERMINATED"
    engine.vms["foreign"] = {**engine.vms[stopped], "name": "foreign", "labels": {}}

    done = gpuyard("vms", "--delete-leftovers", "--format=json")

    assert {vm["name"]: vm["deleted"] for vm in json.loads(done.stdout)["vms"]} == {stopped: True, working: False}
    assert set(engine.vms) == {working, "foreign"}
    # What a VM sends for the next one has to be what gcloud sends for the first.
    sent = engine.vms[working]
    ours = layout.resource(working, layout.layout(record.id, run, 2)[1][working], record.id, ZONE)
    assert differences(ours, sent) == []
    assert sent["scheduling"]["instanceTerminationAction"] == "DELETE"


@pytest.mark.slow
def test_an_account_a_subnet_and_a_disk_type_are_checked_and_asked_for(client, target, engine):
    engine.boots, engine.members, engine.google_access = False, ["user:ada@example.com"], False
    vm = Vm(service_account="own@stand-in.invalid", subnet=SUBNET, private_address=True, disk_type="pd-ssd")
    run = Run("r", (sh("job", "true", vm=vm),))
    with pytest.raises(GpuyardError, match=f"{ACCOUNT}, which has no role"):
        client.submit(Run("r", (sh("job", "true"),)), target)
    with pytest.raises(GpuyardError, match="neither Private Google Access"):
        client.submit(run, target)
    assert (engine.created, open_store(target.bucket).list()) == ([], {})
    engine.routers = [
        {
            "name": "router",
            "region": f"{engine.api}projects/{PROJECT}/regions/{REGION}",
            "network": "own",
            "nats": [{"name": "nat"}],
        }
    ]

    record = client.submit(run, target)

    (sent,) = engine.created
    (network,), (disk,), (account,) = sent["networkInterfaces"], sent["disks"], sent["serviceAccounts"]
    assert network["subnetwork"].endswith(f"/{SUBNET}") and not network.get("accessConfigs")
    assert (disk["initializeParams"]["diskType"].rpartition("/")[2], account["email"]) == ("pd-ssd", vm.service_account)
    ours = layout.resource(sent["name"], layout.layout(record.id, run, 2)[1][sent["name"]], record.id, ZONE)
    assert differences(ours, sent) == [] and ours["networkInterfaces"][0].keys() == {"subnetwork"}


@pytest.mark.slow
def test_a_job_with_an_image_runs_in_docker(client, target, engine, tmp_path):
    engine.boots = False
    (code := tmp_path / "code").mkdir()
    (code / "data").write_text("from the code\n")
    (worker := tmp_path / "worker.pyz").write_bytes(packing.build("programs.gce_worker.worker"))
    script = 'cp data "$GPUYARD_OUTPUT/$GPUYARD_ARRAY_INDEX"; echo "$PWD ${#TOKEN}"; exit "$GPUYARD_ARRAY_INDEX"'
    with busybox_image() as image:
        job = sh("job", script, image=image, code=Code(str(code)), array=Array(2, 1), secrets=("TOKEN",))
        record = client.submit(Run("r", (job,)), target, {"TOKEN": SECRET})
        engine.work_here(*engine.vms, worker, tmp_path / "vm")

    assert log(client, record, "job", 0) == f"/code/.gpuyard/tasks/task-0 {len(SECRET)}\n"
    assert [(task.state, task.exit_code) for task in client.status(record).tasks] == [("succeeded", 0), ("failed", 1)]
    assert fetched(client, record, tmp_path / "out") == dict.fromkeys("01", "from the code\n")
    assert docker("ps", "--all", "--quiet", f"--filter=name={record.id}") == ""


def differences(ours, theirs, path=""):
    """gcloud adds defaults, and writes whole URLs."""
    if isinstance(ours, dict):
        return [each for key in ours for each in differences(ours[key], theirs.get(key), f"{path}.{key}")]
    if isinstance(ours, list):
        return [each for pair in zip(ours, theirs or [], strict=True) for each in differences(*pair, path)]
    return [] if str(theirs) == str(ours) or str(theirs).endswith(f"/{ours}") else [(path, ours, theirs)]


@pytest.mark.slow
def test_the_contract_of_every_backend(client, target, tmp_path):
    check_the_life_of_runs(client, target, tmp_path)
