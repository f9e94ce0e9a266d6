"""Artifacts on a real Docker engine."""

import os
import shutil
import tarfile
import tempfile
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.artifacts import has_artifacts
from gpuyard.core.run import Artifact, Resources, Target
from gpuyard.target.transports import Local
from gpuyard.target.transports.local import READER, through
from tests.support import artifacts
from tests.support.docker_runs import HOLD, Yard
from tests.support.engine import busybox_image

OUT = (Artifact("out", "/out"),)


@pytest.fixture(scope="module")
def image():
    with busybox_image(artifacts.LAYER, ["USER 4321:4321"]) as name:
        yield name


@pytest.fixture
def yard(tmp_path, image):
    yard = Yard(tmp_path / "a home", image)
    yield yard
    yard.close()


def test_files_and_folders_arrive_as_they_were_left_also_in_later_runs(yard, tmp_path):
    record = yard.submit(*artifacts.jobs(yard.image, as_image_user=True))
    tasks = yard.finish(record)

    assert {task.state for task in tasks.values()} == {"succeeded"}, tasks
    assert yard.log(record, "read") == artifacts.READ
    assert {path.lstat().st_uid for path in Path(record.work).rglob("*")} == {os.getuid()}
    assert not list(Path(record.work).glob("storage/*/*/box"))
    with tarfile.open(f"{record.work}/artifacts/packed/packed.tar.gz", "r:gz") as packed:
        assert "packed/locked/in" in packed.getnames()
    assert has_artifacts(Local(), record.work, ["packed", "model", "other"]) == {"packed", "model"}

    for name in ("model", "packed"):
        yard.client.fetch_artifact(record, name, tmp_path)
    assert (tmp_path / "model").read_text() == "weights\n" and (tmp_path / "packed/-rf").read_text() == "two\n"

    for _ in range(2):
        earlier = record
        job = yard.job("again", "cat /m", inputs=(Artifact("model", "/m", from_work=earlier.work),))
        record = yard.submit(job)
        shutil.rmtree(f"{earlier.work}/artifacts/model")
        yard.finish(record)
        assert yard.log(record, "again") == "weights\n"
    with pytest.raises(GpuyardError, match='"model" is no longer in'):
        yard.submit(job)


def test_only_a_command_that_succeeded_leaves_outputs(yard):
    both = (Artifact("some", "/some"), Artifact("lost", "/app/lost"))
    stopping = f"trap 'echo told; exit 0' TERM; echo x > /out; {HOLD}"
    record = yard.submit(
        yard.job("forgets", "echo x > /some", outputs=both),
        yard.job("crashes", "echo x > /out; exit 7", outputs=OUT),
        yard.job("late", stopping, outputs=(Artifact("late", "/out"),), resources=Resources(time_limit_s=3)),
        yard.job("never", "true", after=("forgets",), inputs=both),
    )
    tasks = yard.finish(record)

    assert tasks["forgets"].state == "failed" and '"lost"' in tasks["forgets"].reason
    assert (tasks["crashes"].exit_code, tasks["late"].state, tasks["never"].state) == (7, "timed_out", "skipped")
    assert yard.log(record, "late").count("told") == 1
    assert not has_artifacts(Local(), record.work, ["some", "lost", "out", "late"])


@pytest.mark.slow
def test_an_output_is_kept_although_the_driver_and_its_clients_died(yard):
    record = yard.submit(
        yard.job("make", f"{HOLD}; echo kept > /out", outputs=OUT),
        yard.job("read", "cat /out", after=("make",), inputs=OUT),
    )
    yard.held(record, "make")
    yard.kill_driver(record, with_clients=True)
    yard.let_go(record, "make")

    assert yard.finish(record)["read"].state == "succeeded"
    assert yard.log(record, "read") == "kept\n"


@pytest.mark.slow
def test_a_request_is_no_limit(yard):
    grow = "head -c 40000000 /dev/zero | tail > /dev/null"
    asked = {"memory_mib": 16, "memory_is_request": True, "millicpus": 64_000, "millicpus_limit": 128_000}
    record = yard.submit(
        yard.job("free", grow, resources=Resources(**asked)),
        yard.job("held", grow, resources=Resources(**asked, memory_limit_mib=20)),
    )
    tasks = yard.finish(record)

    assert (tasks["free"].state, tasks["held"].state) == ("succeeded", "out_of_memory")


class _AsNobody:
    def execute(self, script, stdin=b"", timeout=120, live=False):
        group = os.stat("/var/run/docker.sock").st_gid
        become = ["setpriv", "--reuid=65534", "--regid=65534", f"--groups={group}", "env", "-i", "PATH=/usr/bin:/bin"]
        return through([*become, "HOME=/nonexistent", "sh", "-c", f"cd /; {READER}"], script, stdin, timeout, live)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can be another user")
@pytest.mark.parametrize("user", ["the image's", "root", "the submitter"])
@pytest.mark.slow
def test_a_plain_user_owns_all_that_is_left(tmp_path, image, user):
    fields = {"as_image_user": user != "the submitter", "options": {"docker": ("--user=0",)} if user == "root" else {}}
    yard = Yard(tmp_path, image, _AsNobody())
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, 65534, 65534)
        tell = yard.job("tell", 'cd "$GPUYARD_OUTPUT"; mkdir sub; echo "$TOKEN" > sub/t', secrets=("TOKEN",), **fields)
        target = Target("docker", folder=folder)
        try:
            record = yard.submit(*artifacts.jobs(image, **fields), tell, secrets={"TOKEN": "t0k"}, target=target)
            yard.finish(record)
        finally:
            yard.close()

        assert yard.log(record, "read") == artifacts.READ
        assert Path(record.work, "results/tell/sub/t").read_text() == "t0k\n"
        assert {path.lstat().st_uid for path in Path(record.work).rglob("*")} == {65534}
