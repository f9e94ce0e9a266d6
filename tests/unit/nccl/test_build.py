"""Real git and make, on a stand-in for nccl-tests. tests/containers runs the same as a job in an image."""

import subprocess
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core.status import State
from gpuyard.formats.nccl.request import BuildRequest
from gpuyard.formats.nccl.run.build import build, find_build
from tests.unit.nccl.scripted import cluster_of, git, make_project


def run_here(job):
    done = subprocess.run(["sh", "-s", *job.command[2:]], input=job.files["make.sh"], capture_output=True, text=True)
    return State.FAILED if done.returncode else State.SUCCEEDED, done.stdout + done.stderr


@pytest.fixture
def cluster(tmp_path):
    return cluster_of(tmp_path / "the home", run_here)


@pytest.fixture
def source(tmp_path):
    return make_project(tmp_path / "it's $the source")


def says(cluster, image=None):
    return subprocess.check_output([f"{find_build(cluster, image)}/build/all_reduce_perf"], text=True).strip()


@pytest.mark.parametrize("tag", [None, "v1"])
def test_a_source_is_built_once(cluster, source, tag):
    request = BuildRequest(source=f"file://{source}" if tag else str(source), tag=tag)

    first, second = build(cluster, request), build(cluster, request)

    assert (first.built, second.built, len(cluster.client.runs), says(cluster)) == (True, False, 1, "first")
    assert {path.name for path in Path(first.folder).parent.iterdir()} == {Path(first.folder).name, "current"}
    assert not (source / "build").exists()


def test_a_change_of_source_or_options_is_built_and_the_last_one_asked_for_is_found(cluster, source):
    plain = BuildRequest(source=str(source))
    build(cluster, plain)
    build(cluster, BuildRequest(source=str(source), make_option=("FLAVOUR=mint",)))
    assert says(cluster) == "first mint"
    assert not build(cluster, plain).built and says(cluster) == "first"

    (source / "program").write_text("#!/bin/sh\necho second\n")

    assert build(cluster, plain).built and says(cluster) == "second"


def test_a_tag_that_has_moved_is_built_again(cluster, source):
    request = BuildRequest(source=str(source), tag="v1")
    build(cluster, request)
    (source / "program").write_text("#!/bin/sh\necho second\n")
    git(source, "commit", "-am", "second")
    assert not build(cluster, request).built

    git(source, "tag", "--force", "v1")

    assert build(cluster, request).built and says(cluster) == "second"


def test_each_image_has_its_own_build_which_follows_it(cluster, source, tmp_path):
    image = tmp_path / "x.sqsh"
    image.write_text("one")
    request = BuildRequest(source=str(source), image=str(image))
    build(cluster, request)
    assert find_build(cluster, None) is None

    image.write_text("another")

    assert build(cluster, request).built


@pytest.mark.parametrize(
    ("makefile", "said"), [("all:\n\t@echo no nvcc; false\n", "no nvcc"), ("all:\n", "left no build/all_reduce_perf")]
)
def test_a_failed_build_says_why_and_leaves_the_last_one_in_use(cluster, source, makefile, said):
    good = build(cluster, BuildRequest(source=str(source)))
    (source / "Makefile").write_text(makefile)

    with pytest.raises(GpuyardError, match=said):
        build(cluster, BuildRequest(source=str(source)))

    assert find_build(cluster, None) == good.folder
    assert len(list(Path(good.folder).parent.iterdir())) == 2


def test_a_wrong_source_is_refused_before_a_job_is_spent(cluster, source):
    with pytest.raises(GpuyardError, match="has no Makefile"):
        build(cluster, BuildRequest(source=str(source.parent)))
    with pytest.raises(GpuyardError, match="v2"):
        build(cluster, BuildRequest(source=str(source), tag="v2"))

    assert not cluster.client.runs
