"""Artifacts and blobs on Slurm give what they give on Docker, under every runtime."""

import ipaddress

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.client import Client
from gpuyard.core.run import Artifact, Blob, Job, Placement, Resources, Run, Target
from gpuyard.core.secrets.blobs import blob_secrets
from tests.cluster.slurm import eventually
from tests.support import artifacts
from tests.support.azurite import running_azurite
from tests.support.registry import make_image

TARGET = Target(host="controller")
SMALL = Resources(memory_mib=100, memory_limit_mib=300, millicpus=500)


@pytest.fixture(scope="module")
def image(registry, tmp_path_factory):
    return registry.push(make_image(tmp_path_factory.mktemp("image"), [artifacts.LAYER]), "team/stages:1")


@pytest.fixture
def client(gpuyard, registry, monkeypatch):
    for name, value in {"GPUYARD_SSH": gpuyard.ssh, **registry.environment}.items():
        monkeypatch.setenv(name, value)
    return Client(gpuyard.home)


def log(client, record, job):
    return b"".join(client.log(record, job)).decode()


@pytest.mark.slow
def test_files_and_folders_arrive_as_they_were_left(client, image, runtime, tmp_path):
    fields = {"runtime": runtime, "resources": SMALL}
    large = Job(
        "large",
        ("sh", "-c", "head -c 80000000 /dev/zero > /app/l"),
        image,
        outputs=(Artifact("l", "/app/l"),),
        **fields,
    )
    forgets = Job("forgets", ("true",), image, outputs=(Artifact("lost", "/tmp/note"),), **fields)
    crashes = Job("crashes", ("sh", "-c", ": > /o; exit 7"), image, outputs=(Artifact("o", "/o"),), **fields)

    record = client.submit(Run("flow", (*artifacts.jobs(image, **fields), large, forgets, crashes)), TARGET)
    tasks = {task.job: task for task in client.wait(record).tasks}

    assert log(client, record, "read") == artifacts.READ, [log(client, record, job) for job in ("make", "change")]
    assert tasks["forgets"].state == "failed" and '"lost"' in tasks["forgets"].reason
    assert tasks["crashes"].exit_code == 7
    client.fetch_artifact(record, "l", tmp_path)
    assert (tmp_path / "l").stat().st_size == 80_000_000
    client.transport(TARGET).execute(f"rm -r {record.work}/artifacts/l")
    with pytest.raises(GpuyardError, match="has not succeeded"):
        client.fetch_artifact(record, "o", tmp_path)


@pytest.mark.slow
def test_a_cancel_reaches_the_command_and_keeps_no_output(client, image, runtime, tmp_path):
    script = "trap 'echo told; exit 0' TERM; : > /o; echo ready; while :; do sleep 0.1; done"
    job = Job("held", ("sh", "-c", script), image, runtime, resources=SMALL, outputs=(Artifact("o", "/o"),))
    record = client.submit(Run("held", (job,)), TARGET)
    eventually(lambda: "ready" in log(client, record, "held"))

    client.cancel(record)

    assert client.wait(record).state == "cancelled" and "told" in log(client, record, "held")
    with pytest.raises(GpuyardError, match="has not succeeded"):
        client.fetch_artifact(record, "o", tmp_path)


def test_a_dependent_finds_the_blobs_and_artifact_of_the_job_before_it(client, image, lab, tmp_path):
    with running_azurite(tmp_path, str(next(iter(ipaddress.ip_network(lab.record.subnet).hosts())))) as azurite:
        name = azurite.container({"in": b"given\n"})
        blobs, made = (Blob("https://storage.blob.core.windows.net", name, "/data"),), (Artifact("a", "/app/a"),)
        fields = {"blobs": blobs, "secrets": blob_secrets(blobs, azurite.environment), "resources": SMALL}
        write = Job("write", ("sh", "-c", "cp /data/in /data/out; cp /data/in /app/a"), image, outputs=made, **fields)
        script = "cat /data/out /app/a; ! grep -rs AZURE /.gpuyard* /proc/self/environ"
        read = Job(
            "read", ("sh", "-c", script.replace("AZURE", "A[Z]URE")), image, after=("write",), inputs=made, **fields
        )

        record = client.submit(Run("blobs", (write, read)), TARGET, azurite.environment)

        assert client.wait(record).state == "succeeded", log(client, record, "write")
        assert log(client, record, "read") == "given\ngiven\n"
        assert azurite.blobs(name) == {"in": b"given\n", "out": b"given\n"}


@pytest.mark.slow
def test_a_selector_and_a_vendor_are_features(client):
    def submit(**fields):
        return client.submit(Run("placed", (Job("placed", ("true",), **fields),)), TARGET)

    gpu = {"gpus_per_node": 1, "memory_mib": 100}
    record = submit(
        placement=Placement(selector={"nvidia": "true"}), resources=Resources(**gpu, gpu_resource="nvidia.com/gpu")
    )
    with pytest.raises(GpuyardError, match=r"features instance-type_big, and the nodes have: .*nvidia"):
        submit(placement=Placement(selector={"instance-type": "big"}))
    with pytest.raises(GpuyardError, match="features amd, and"):
        submit(resources=Resources(**gpu, gpu_resource="amd.com/gpu"))
    assert client.wait(record).state == "succeeded"
