"""The automatic backup of real runs on Docker, and a disk that is really full."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support.backups import Machine, output_of, tree
from tests.support.engine import busybox_image
from tests.support.pipelines import write
from tests.support.projects import context, make_project

BOTH = ("use_protocol_sync", "use_results_storage")

ON_A_SMALL_DISK = """
set -eu
mount -t tmpfs -o size=1m none disk
mkdir disk/out && echo mine > disk/out/notes
try() { for from in bucket cluster; do for to in out new; do
    if gpuyard retrieve "$1" --from $from -o disk/$to; then exit 1; fi
done; done; }
try "$1"
cat /dev/zero > disk/filler 2> /dev/null || :
try "$2"
rm disk/filler
find disk | sort
gpuyard retrieve "$2" -o disk/out 2> /dev/null && cat disk/out/notes disk/out/small
"""


@pytest.fixture(scope="module")
def image():
    with busybox_image() as name:
        yield name


@pytest.fixture
def machines(tmp_path):
    return [Machine(tmp_path / name, tmp_path / "bucket", BOTH) for name in ("laptop", "desktop")]


def run(machine, folder, *words):
    done = subprocess.run(
        [Path(sys.executable).with_name("gpuyard"), *map(str, words)],
        cwd=folder,
        env=os.environ | machine.environment | {"GPUYARD_HOST": "", "GPUYARD_FOLDER": ""},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    print(done.stdout, done.stderr)
    return done


def in_the_bucket(tmp_path):
    found = b"".join(path.read_bytes() for path in (tmp_path / "bucket").rglob("*.json"))
    for path in (tmp_path / "bucket").rglob("*.zip"):
        with zipfile.ZipFile(path) as zipped:
            found += b"".join(map(zipped.read, zipped.namelist()))
    return found


@pytest.mark.slow
def test_a_model_run_comes_back_on_another_machine_without_its_secret(machines, image, tmp_path):
    laptop, desktop = machines
    script = 'echo "token $HF_TOKEN"; echo "performance: 12.5 samples_per_second"\n'
    project = make_project(tmp_path / "project", image, {"one": script, "two": script})
    given = context(docker_env_vars={"HF_TOKEN": "planted-4711"})
    try:
        done = run(laptop, project, "model", "run", "--tags", "all", *given)
    finally:
        for name in json.loads((project / "build_manifest.json").read_text())["built_images"]:
            subprocess.run(["docker", "rmi", "--no-prune", name], capture_output=True)
    assert done.returncode == 0 and "Stored the results" in done.stderr
    shutil.rmtree(laptop.folder / "home/work")

    desktop("retrieve", *laptop.records.ids(), "-o", tmp_path / "out")

    assert [log.read_text().count("performance: 12.5") for log in (tmp_path / "out").rglob("output.log")] == [1, 1]
    assert b"planted-4711" not in in_the_bucket(tmp_path)


@pytest.mark.slow
def test_a_pipelines_artifacts_come_back_on_another_machine(machines, image, tmp_path):
    laptop, desktop = machines
    script = "sh -c 'mkdir -p /out/a /out/b && echo 1 > /out/a/one && echo 2 > /out/b/two && echo 3 > /out/three'"
    outputs = [{"name": name, "path": f"/out/{name}"} for name in ("a", "b", "three")]
    outputs[1]["archive"] = {"tar": {}}
    stages = [{"name": "make", "type": "custom", "command": script, "artifacts": {"outputs": outputs}}]

    done = run(laptop, tmp_path, "pipeline", "start", "-f", write(tmp_path, stages), "--image", image)

    assert done.returncode == 0 and "Stored the results" in done.stderr and "Warning" not in done.stderr
    for machine, source in ((laptop, "cluster"), (desktop, "bucket")):
        machine("retrieve", *laptop.records.ids(), "--from", source, "-o", tmp_path / f"from-{source}")
    kept = tree(tmp_path / "from-bucket/.gpuyard/artifacts")
    assert kept == tree(tmp_path / "from-cluster/.gpuyard/artifacts")
    assert (kept["a/one"][0], kept["three"][0]) == (b"1\n", b"3\n")
    with tarfile.open(tmp_path / "from-bucket/.gpuyard/artifacts/b.tar.gz") as packed:
        assert packed.extractfile("b/two").read() == b"2\n"


@pytest.mark.slow
def test_a_full_disk_fails_a_retrieve_and_keeps_what_was_there(machines, tmp_path):
    own_mounts = ["unshare", "--mount", *["--map-root-user"] * (os.geteuid() != 0)]
    if subprocess.run([*own_mounts, "true"]).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no mount namespace can be made here")
    laptop = machines[0]
    large, small = laptop.finished({"large": os.urandom(2 << 20)}), laptop.finished({"small": b"whole\n"})
    laptop("sync")
    (tmp_path / "disk").mkdir()

    done = subprocess.run(
        [*own_mounts, "sh", "-c", ON_A_SMALL_DISK, "sh", large.id, small.id],
        cwd=tmp_path,
        env=os.environ | laptop.environment,
        capture_output=True,
        text=True,
        timeout=300,
    )

    assert done.stdout.split() == ["disk", "disk/out", "disk/out/notes", "disk/out", "mine", "whole"], done.stderr
    assert done.stderr.count("No space left") == len(done.stderr.splitlines()) == 8, done.stderr
    assert (output_of(large) / "large").stat().st_size == 2 << 20
