"""The rendered task script, run with programs that only tell what they were given."""

import math
import os
import shutil
import subprocess
from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.core.launchers.parallelism import FRAMEWORKS, lay_out
from gpuyard.core.run import Checkpoint, Job, Parallel, Resources, Run
from gpuyard.core.task_script import task_script
from gpuyard.core.validate import validate
from tests.support.launching import finish, start_node, write_program

TELL = '#!/bin/sh\n[ "$1" = -I ] && exit\nenv -0 > "$HOME/variables"\nprintf "%s\\0" "${0##*/}" "$@" > "$HOME/words"\n'
MEETING = "--node-rank=1 --master-addr=127.0.0.1 --master-port=61007"


def job(launcher, command="train.py", nodes=2, gpus=4, environment=None, **parallel):
    resources = Resources(nodes=nodes, gpus_per_node=gpus)
    return Job(
        "job",
        tuple(command.split()),
        launcher=launcher,
        resources=resources,
        environment=environment or {},
        parallel=Parallel(**parallel),
    )


@pytest.fixture(scope="module")
def told(tmp_path_factory):
    """Return the words and variables that the launcher's program got."""
    work = tmp_path_factory.mktemp("a work folder")
    for name in ("torchrun", "vllm", "sglang"):
        write_program(work / "all" / name, TELL)
    write_program(work / "python" / "python3", TELL)

    def tell(job, node=None, only_python=False, **environment):
        validate(Run("run", (job,)))
        node = job.resources.nodes - 1 if node is None else node
        path = [work / "python", *([] if only_python else [work / "all"])]
        assert finish([start_node(work, job, node, path=path, **environment)]) == ([0], [""])
        words, variables = ((work / name).read_bytes().decode().split("\0")[:-1] for name in ("words", "variables"))
        return words, dict(each.split("=", 1) for each in variables)

    return tell


@pytest.mark.parametrize(
    ("command", "start"),
    [
        ("train.py --lr 1", "-- train.py --lr 1"),
        ("python train.py --lr 1", "-- train.py --lr 1"),
        ("-m pkg --lr 1", "-m -- pkg --lr 1"),
        ("python3 -m pkg", "-m -- pkg"),
        ("/opt/env/bin/python train.py", "--no-python -- /opt/env/bin/python train.py"),
        ("python -O train.py", "--no-python -- python -O train.py"),
        ("bash run.sh", "--no-python -- bash run.sh"),
    ],
)
def test_torchrun_takes_each_way_to_name_a_program(told, command, start):
    words, _ = told(job("torchrun", command))

    assert " ".join(words) == f"torchrun --nnodes=2 --nproc-per-node=4 {MEETING} {start}"


@pytest.mark.parametrize(
    ("launcher", "start"),
    [("torchrun", "python3 -m torch.distributed.run"), ("sglang", "python3 -m sglang.launch_server")],
)
def test_the_module_stands_in_for_a_program_that_is_not_on_path(told, launcher, start):
    assert told(job(launcher, "model"), only_python=True)[0][:3] == start.split()


@pytest.mark.parametrize("launcher", [*FRAMEWORKS, "megatron-lm"])
def test_visible_devices_are_left_alone(told, launcher):
    devices = {"CUDA_VISIBLE_DEVICES": "4,5,6,7", "ROCR_VISIBLE_DEVICES": "2,3"}

    _, variables = told(job(launcher, "model"), **devices)

    assert {name: value for name, value in variables.items() if "VISIBLE" in name} == devices


def test_the_world_counts_processes_and_the_users_meeting_place_wins(told):
    own = {"MASTER_ADDR": "fast-0", "MASTER_PORT": "1234"}

    words, variables = told(job("deepspeed", gpus=0, processes=3, environment=own), WORLD_SIZE="2")

    assert words[2:6] == ["--nproc-per-node=3", "--node-rank=1", "--master-addr=fast-0", "--master-port=1234"]
    assert variables.items() >= {"WORLD_SIZE": "6", "LOCAL_SIZE": "3", "CROSS_RANK": "1", **own}.items()


def test_megatron_gets_each_size_once_wherever_it_was_written(told):
    command = "gpt.py --tensor-model-parallel-size=2"

    words, variables = told(job("megatron", command, environment={"CONTEXT_PARALLEL_SIZE": "2"}, tensor=2, pipeline=2))

    assert " ".join(words).endswith(f"{command} --pipeline-model-parallel-size 2 --context-parallel-size 2")
    assert variables["CUDA_DEVICE_MAX_CONNECTIONS"] == "1"
    assert "CUDA_DEVICE_MAX_CONNECTIONS" not in told(job("megatron", f"{command} --use-megatron-fsdp"))[1]


@pytest.mark.parametrize("launcher", ["megatron", "torchtitan"])
def test_a_trainer_gets_no_size_that_nobody_asked_for(told, launcher):
    assert told(job(launcher))[0][-2:] == ["--", "train.py"]


@pytest.mark.parametrize(
    ("wanted", "line"),
    [
        (job("vllm", "m", nodes=1), "m --tensor-parallel-size 4 --pipeline-parallel-size 1 {listen}"),
        (job("vllm", "m -dp 4", nodes=1), "m -dp 4 --tensor-parallel-size 1 --pipeline-parallel-size 1 {listen}"),
        (job("vllm", "m --config a.yaml", nodes=1), "m --config a.yaml {listen}"),
        (job("vllm", "vllm serve m -tp 4 -pp 1 --port 80"), "m -tp 4 -pp 1 --port 80 --host 0.0.0.0"),
        (
            job("vllm", "m"),
            "m --tensor-parallel-size 4 --pipeline-parallel-size 2 {listen} --nnodes 2 --node-rank 1 "
            "--distributed-executor-backend mp --master-addr 127.0.0.1 --master-port 61007 --headless",
        ),
        (
            job("sglang", "m --tp 8 --dp 8 --enable-dp-attention", port=5),
            "--model-path m --tp 8 --dp 8 --enable-dp-attention --pp-size 1 {listen} --nnodes 2 --node-rank 1 "
            "--dist-init-addr 127.0.0.1:5",
        ),
    ],
)
def test_a_servers_command_line(told, wanted, line):
    assert " ".join(told(wanted)[0]) == f"{wanted.launcher} serve " + line.format(listen="--host 0.0.0.0 --port 21007")


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        (job("megatron", tensor=3), r"tensor 3\) need 3 GPUs, but the job has 8 .*divide 8: 1, 2, 4, 8"),
        (job("megatron", "a.py --context-parallel-size 4", tensor=4), "need 16 GPUs"),
        (job("megatron", "a.py --num-attention-heads 6", tensor=4), "6 attention heads"),
        (job("megatron", "a.py --tensor-model-parallel-size 2", tensor=4), "4 in the job's settings and 2 in the com"),
        (job("megatron", environment={"CONTEXT_PARALLEL_SIZE": "two"}), "'two' as the context .* CONTEXT_PARALLEL"),
        (job("torchtitan", "a.toml --parallelism.data-parallel-shard-degree 8", tensor=2), "need 16 GPUs"),
        (job("torchtitan", "--module torchtitan_recipes.x --config y", tensor=2), "Python recipe"),
        (job("vllm", "m", nodes=1, tensor=8), "need 8 GPUs, but the job has 4 .* at most 4"),
        (job("vllm", "m -tp 7 -pp 1"), "a multiple of 2 up to 8"),
        (job("torchrun", "accelerate launch train.py"), "accelerate would start them again"),
        (job("deepspeed", "/env/bin/python -m accelerate.commands.launch x.py"), "would start them again"),
        (job("vllm", "m -tp"), "Found '' as the tensor"),
        (job("vllm", "m --node-rank 0"), "--node-rank, which the launcher"),
        (job("vllm", "m --distributed-executor-backend ray"), "says 'ray'"),
        (job("vllm", "python bench.py"), "starts the server itself"),
        (job("vllm", "m", serve_port=70000), "from 1 to 65535"),
        (job("sglang", "m", port=9000, serve_port=9000), "Port 9000 is given both"),
        (job("sglang", "m", context=2), "no context parallel size"),
        (job("torchrun", tensor=2), "no tensor parallel size"),
        (job("torchrun", processes=8), "8 processes per node .* 4 GPUs"),
        (job("torchrun", environment={"NPROC_PER_NODE": "0"}), "Found '0'"),
        (job("torchrun", environment={"WORLD_SIZE": "2"}), "make it 8"),
        (job("torchrun", "torchrun a.py"), "would start them again"),
        (job("torchrun", "--lr 1"), "names no program"),
        (job("torchrun", "-m"), "names no program"),
        (replace(job("torchrun"), resources=Resources(tasks_per_node=2)), "from one task"),
        (replace(job("torchrun"), checkpoint=Checkpoint("TERM")), "Use USR1 or USR2"),
        (job("direct", tensor=2), "direct takes no"),
        (job("primus"), 'no launcher "primus"'),
    ],
)
def test_refusals_say_what_fits(wanted, message):
    with pytest.raises(GpuyardError, match=message):
        validate(Run("run", (wanted,)))


def test_a_command_of_its_own_may_name_its_servers_port(told):
    assert told(job("direct", "vllm serve m", serve_port=8000))[0] == ["vllm", "serve", "m"]


@settings(max_examples=25)
@given(
    st.sampled_from(list(FRAMEWORKS)),
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")).map("x{}".format), min_size=1, max_size=3),
)
def test_any_argument_arrives_unchanged(told, launcher, arguments):
    words, _ = told(replace(job(launcher), command=("model", *arguments)))

    assert words[words.index("model") + 1 :][: len(arguments)] == arguments


SIZE = st.none() | st.integers(1, 16)


@given(st.sampled_from(["megatron", "vllm"]), st.integers(1, 6), st.integers(1, 8), SIZE, SIZE, st.booleans())
def test_accepted_sizes_are_the_users_and_fit(launcher, nodes, gpus, tensor, pipeline, for_script):
    layout = lay_out(job(launcher, nodes=nodes, gpus=gpus, tensor=tensor, pipeline=pipeline), for_script=for_script)

    needed = math.prod(layout.sizes.values())
    if nodes * gpus % ((tensor or 1) * (pipeline or 1)) == 0 and (launcher == "megatron" or not (tensor and pipeline)):
        assert not layout.faults
    if not layout.faults:
        assert tensor in (None, layout.sizes.get("tensor")) and pipeline in (None, layout.sizes.get("pipeline"))
        if launcher == "megatron":
            assert nodes * gpus % needed == 0
        else:
            assert needed <= gpus if layout.replicas else needed % nodes == 0 and needed <= nodes * gpus


@pytest.mark.skipif(not shutil.which("shellcheck") and os.environ.get("CI") != "true", reason="needs shellcheck")
def test_the_scripts_pass_shellcheck(tmp_path):
    for launcher in FRAMEWORKS:
        (tmp_path / launcher).write_text(task_script(replace(job(launcher, "model"), checkpoint=Checkpoint())))

    checked = subprocess.run(["shellcheck", *tmp_path.iterdir()], capture_output=True, text=True)

    assert checked.stdout == ""
