"""What the Docker backend renders, as a real shell hands it to a stand-in for `docker`."""

import csv
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils import packing
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.backends.docker.options import read_options
from gpuyard.client.client import Client
from gpuyard.core import shell
from gpuyard.core.run import Array, Checkpoint, Code, Job, Mount, Parallel, Placement, Resources, Run, Target

AWKWARD = st.sampled_from([*" \t\n'\"`$\\#%*?!~&|;<>(){}[]=-,:é", "$(id)", "{{ x }}", "\udcff"])
TEXT = st.lists(AWKWARD | st.characters(codec="utf-8", min_codepoint=1), max_size=6).map("".join)


def rendered(folder, **fields):
    job = Job("j", **{"command": ("true",), "image": "busybox", **fields})
    return Client(Path(folder)).prepare(Run("r", (job,)), Target("docker"), ask=False)[1]


def docker_words(folder, **fields):
    (folder / "docker").write_text('#!/bin/sh\n[ "$1" != run ] || printf \'%s\\0\' "$@"\n')
    (folder / "docker").chmod(0o755)
    request = rendered(folder, **fields)
    script = request.files["jobs/j/docker.sh"].replace("$_folder/passwd", f"{folder}/passwd")
    env = {"PATH": f"{folder}:{os.environ['PATH']}", "HOME": "/home/u"}
    done = subprocess.run(["sh"], input=shell.encoded(script), env=env, capture_output=True, check=True)
    return os.fsdecode(done.stdout).split("\0")[:-1]


def test_limits_become_options_and_the_users_own_come_last(tmp_path):
    words = docker_words(
        tmp_path,
        image="docker://nvcr.io#nvidia/pytorch:25.01",
        resources=Resources(tasks_per_node=2, cpus_per_task=3, memory_mib=512),
        placement=Placement(cpus=(0, 2)),
        mounts=(Mount("data", "/data", read_only=True),),
        options={"docker": ("--shm-size", "1g")},
    )

    assert {"--init", "--cpus=6", "--cpuset-cpus=0,2", "--memory=512m", "--memory-swap=512m"} < set(words)
    assert {"--mount=type=bind,source=/home/u/data,target=/data,readonly", "--env=NVIDIA_VISIBLE_DEVICES=void"} < set(
        words
    )
    assert words[-4:] == ["--shm-size", "1g", "nvcr.io/nvidia/pytorch:25.01", "/.gpuyard/start.sh"]
    assert not [word for word in words if word.startswith(("--privileged", "--cap-add", "--network", "--ipc"))]


@pytest.mark.parametrize(("own", "published"), [((), True), (("--net=host",), False), (("-p80:8000",), False)])
def test_a_servers_port_is_published_unless_the_user_has_seen_to_it(tmp_path, own, published):
    words = docker_words(
        tmp_path,
        launcher="vllm",
        command=("vllm", "serve", "m"),
        parallel=Parallel(serve_port=8000),
        options={"docker": own},
    )

    assert ("--publish=127.0.0.1::8000" in words) == published


@settings(max_examples=80)
@given(source=TEXT, target=TEXT, label=TEXT)
def test_a_path_or_an_option_reaches_docker_unchanged_or_is_refused(tmp_path_factory, source, target, label):
    source, target, option = f"/s{source}", f"/t{target}", f"--label=a={label}"
    try:
        words = docker_words(
            tmp_path_factory.getbasetemp(), mounts=(Mount(source, target),), options={"docker": (option,)}
        )
    except GpuyardError as error:
        assert repr(source) in str(error) or repr(target) in str(error)
        return

    mounts = csv.reader(word.removeprefix("--mount=") for word in words if word.startswith("--mount="))
    assert ["type=bind", f"source={source}", f"target={target}"] in list(mounts)
    assert words[-3] == option


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"image": None}, "Give an image"),
        ({"image": "/images/a.sqsh"}, "the file /images/a.sqsh"),
        ({"image": "--privileged"}, "not the name of an image"),
        ({"image": "oci://somewhere"}, "not the name of an image"),
        ({"resources": Resources(nodes=2)}, "several nodes"),
        ({"resources": Resources(tasks_per_node=2), "launcher": "mpi"}, '"mpi"'),
        ({"resources": Resources(memory_mib=2)}, "at least 6"),
        ({"placement": Placement(nodes=("gpu01",))}, "a list of nodes"),
        ({"options": {"sbatch": ("--requeue",)}}, "options for sbatch"),
        ({"mounts": (Mount("/a", "/.gpuyard/"),)}, "gpuyard's own"),
        ({"options": {"docker": ("--name", "x")}}, "--name is gpuyard's own"),
        ({"options": {"docker": ("-Pd",)}}, "--detach is gpuyard's own"),
        ({"options": {"docker": ("--pid=host",)}}, "--pid is gpuyard's own"),
        ({"options": {"docker": ("-l", "gpuyard.run=1")}}, "--label is gpuyard's own"),
        ({"options": {"docker": ("--privileged", "alpine")}}, "'alpine' is not an option"),
        ({"options": {"docker": ("--user",)}}, "--user has no value"),
        ({"options": {"docker": ("-e", "TOKEN")}}, "Make it a secret"),
        ({"options": {"docker": ("--stop-timeout=soon",)}}, "number of seconds"),
        ({"options": {"docker": ("--gpus=all",)}, "resources": Resources(gpus_per_node=1)}, "--gpus"),
    ],
)
def test_what_docker_cannot_do_is_refused_by_name(tmp_path, fields, named):
    with pytest.raises(GpuyardError) as caught:
        rendered(tmp_path, **fields)

    assert named in str(caught.value)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"array": Array(2)}, "no array"),
        ({"checkpoint": Checkpoint()}, "no checkpoint"),
        ({"resources": Resources(tasks_per_node=2)}, "one task"),
    ],
)
def test_an_interactive_job_is_one_task_that_runs_once(tmp_path, fields, named):
    run = Run("r", (Job("j", ("sh",), image="busybox", **fields),), labels={"interactive": "true"})

    with pytest.raises(GpuyardError, match=named):
        Client(tmp_path).prepare(run, Target("docker"), ask=False)


def test_half_of_a_character_is_refused(tmp_path):
    with pytest.raises(GpuyardError, match="half of a character"):
        rendered(tmp_path, environment={"A": "\ud83d"})


def test_options_are_read_as_docker_reads_them():
    words = ["--privileged", "-v", "/a:/b", "-Pu0", "--env", "--rm", "-m=1g", "--hostname="]

    assert list(read_options(words)) == [
        ("--privileged", ""),
        ("-v", "/a:/b"),
        ("--publish-all", ""),
        ("--user", "0"),
        ("--env", "--rm"),
        ("--memory", "1g"),
        ("--hostname", ""),
    ]


@pytest.mark.skipif(not shutil.which("shellcheck") and os.environ.get("CI") != "true", reason="needs shellcheck")
@pytest.mark.parametrize("options", [(), ("--user=1234",)])
def test_the_scripts_pass_shellcheck(tmp_path, options):
    request = rendered(
        tmp_path,
        resources=Resources(gpus_per_node=1, time_limit_s=600),
        array=Array(2),
        checkpoint=Checkpoint() if options else None,
        code=Code(str(tmp_path)),
        mounts=(Mount("~/my data", "/code/data"),),
        options={"docker": options},
    )
    scripts = {Path(path).name: text for path, text in request.files.items() if path.endswith(".sh")}
    for name, text in {**scripts, "submit.sh": request.script}.items():
        (tmp_path / name).write_text(text)

    done = subprocess.run(["shellcheck", *scripts, "submit.sh"], cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout


def test_the_driver_loads_on_python_39_and_refuses_a_newer_plan(tmp_path):
    python = os.environ.get("GPUYARD_PYTHON39") or pytest.skip("set GPUYARD_PYTHON39 to a Python 3.9")
    (tmp_path / "driver.pyz").write_bytes(packing.build("programs.local_scheduler.main"))
    (tmp_path / "plan.json").write_text('{"format": 99}')

    done = subprocess.run([python, "-IS", "driver.pyz", "start", "."], cwd=tmp_path, capture_output=True, text=True)

    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "has format 99" in done.stderr
