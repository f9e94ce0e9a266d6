import shutil
import subprocess

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.client import Client
from gpuyard.core.run import Array, Artifact, Blob, Checkpoint, Job, Placement, Pod, Resources, Run, Target, Toleration

BLOB = Blob("https://ours.blob.core.windows.net", "data", "/data")
both = pytest.mark.parametrize("backend", ["docker", "slurm"])


@pytest.fixture
def render(tmp_path):
    def request(backend, **fields):
        job = Job("a", ("true",), "image" if backend == "docker" else "/image.sqsh", **fields)
        return Client(tmp_path).prepare(Run("run", (job,)), Target(backend), ask=False)[1]

    return request


def test_slurm_reserves_what_a_job_may_use_on_nodes_with_its_labels(render):
    wanted = Resources(millicpus=500, millicpus_limit=2100, memory_mib=100, memory_limit_mib=300)
    selector = {"gpu": "true", "example.com/zone": "a|b"}

    script = render("slurm", resources=wanted, placement=Placement(features=("ib",), selector=selector)).script

    assert "--cpus-per-task=3 --mem=300M '--constraint=ib&gpu&example.com_zone_a_b'" in script


def test_docker_limits_only_by_limits(render):
    def words(**wanted):
        return render("docker", resources=Resources(memory_mib=100, **wanted)).files["jobs/a/docker.sh"]

    assert "--memory=100m" in words() and "--memory=300m" in words(memory_limit_mib=300)
    assert "--memory" not in words(memory_is_request=True)
    assert "--cpu-shares=512 --cpu-period=100000 --cpu-quota=150000" in words(millicpus=500, millicpus_limit=1500)


@both
def test_what_only_kubernetes_has_is_warned_of(render, backend):
    place, wanted = Placement(tolerations=(Toleration("gpu"),)), Resources(other_limits={"x": "1"})
    request = render(backend, placement=place, resources=wanted)

    assert {field for _, field, _ in request.warnings} == {"placement.tolerations", "resources.other_limits"}


@both
def test_the_command_gets_no_secret_of_its_blobs(render, backend):
    request = render(backend, blobs=(BLOB,), secrets=("TOKEN", "AZURE_STORAGE_KEY"))

    assert request.secrets == {"jobs/a/secrets.sh": ("TOKEN",), "storage/a/secrets.sh": ("AZURE_STORAGE_KEY",)}


@both
@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"outputs": (Artifact("o", "/o", True),), "array": Array(2)}, "Several tasks share"),
        ({"outputs": (Artifact("o", "/o"), Artifact("o", "/p"))}, "same name"),
        ({"outputs": (Artifact("o", "/o"),), "inputs": (Artifact("o", "/i", from_work="/w"),)}, "comes from both"),
        ({"outputs": (Artifact("o", "/x/../.gpuyard/o"),)}, "gpuyard's or the system's own"),
        ({"blobs": (Blob(BLOB.url, "No/Name", "/d"),)}, "cannot name a blob container"),
        ({"resources": Resources(gpus_per_node=1, gpu_resource="example.com/gpu")}, "GPUs other than nvidia.com/gpu"),
        ({"pod": Pod(host_ipc=True)}, "pod option host_ipc"),
    ],
)
def test_what_would_go_wrong_is_refused(render, backend, fields, words):
    with pytest.raises(GpuyardError, match=words):
        render(backend, **fields)


@both
@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck: run scripts/set-up sh-lint")
def test_the_scripts_pass_shellcheck(render, backend, tmp_path):
    inputs, outputs = (Artifact("i", "/data/i n", from_work="/w"),), (Artifact("o", "/o ut", True),)
    request = render(
        backend, blobs=(BLOB,), inputs=inputs, outputs=outputs, checkpoint=Checkpoint(), as_image_user=True
    )
    scripts = {name.replace("/", "-"): text for name, text in request.files.items() if name.endswith(".sh")}
    for name, text in scripts.items():
        (tmp_path / name).write_text(text)

    done = subprocess.run(
        ["shellcheck", "-Swarning", "-eSC2034", *scripts], cwd=tmp_path, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout
