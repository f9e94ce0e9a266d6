import json
import subprocess
from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core.launchers.parallelism import FRAMEWORKS
from gpuyard.formats.models.context.settings import Distributed, Settings
from gpuyard.formats.models.run.distributed import plan_launch
from tests.support.launching import write_program


def slurm(launcher, nodes=2, environment=None, **more):
    distributed = Distributed(launcher, **more) if launcher else None
    return Settings(target="slurm", nodes=nodes, environment=environment or {}, distributed=distributed)


@pytest.fixture
def seen(tmp_path):
    """The variables that a model's script finds."""
    for name in ("torchrun", "python3"):
        write_program(tmp_path / name, "#!/bin/sh\n")

    def variables(settings, gpus=4, node=1):
        launch = plan_launch(settings, gpus, "run.sh")
        task = {"HEAD": "n1", "PORT": "61007", "NODE_RANK": str(node), "JOB_ID": "7", "OUTPUT": str(tmp_path)}
        environment = {f"GPUYARD_{name}": value for name, value in task.items()} | {"PATH": f"{tmp_path}:/bin:/usr/bin"}
        output = subprocess.check_output(
            ["sh", "-euc", "\n".join([*launch.lines, "env"])],
            env={**environment, **settings.environment, **launch.environment},
            text=True,
        )
        return dict(line.split("=", 1) for line in output.splitlines())

    return variables


def test_a_script_learns_its_place(seen):
    runner = "torchrun --nnodes=2 --nproc-per-node=4 --node-rank=1 --master-addr=n1 --master-port=61007"
    expected = {"MAD_MULTI_NODE_RUNNER": runner, "MASTER_ADDR": "n1", "MASTER_PORT": "61007", "NNODES": "2"}
    expected |= {"NODE_RANK": "1", "RANK": "1", "WORLD_SIZE": "8", "MAD_COLLECT_METRICS": "false"}
    expected |= {"DISTRIBUTED_BACKEND": "gloo", "DEEPSPEED_LAUNCHER": "torchrun"}

    assert seen(slurm("deepspeed", backend="gloo")).items() >= expected.items()
    assert seen(slurm("deepspeed"), node=0)["MAD_COLLECT_METRICS"] == "true"


@pytest.mark.parametrize(
    ("settings", "tensor", "pipeline"),
    [
        (slurm("megatron"), 4, 2),
        (slurm("megatron-lm", nodes=1), 4, 1),
        (slurm("megatron", environment={"PIPELINE_MODEL_PARALLEL_SIZE": "4"}), 2, 4),
        (replace(slurm("megatron"), model_args="--tensor-model-parallel-size 8"), 8, 1),
        (replace(slurm("megatron"), model_args='--tensor-model-parallel-size "$TP" --context-parallel-size=$C'), 4, 2),
        (slurm("torchtitan"), 4, 2),
        (slurm("vllm"), 4, 1),
        (replace(slurm("vllm"), model_args="--data sharegpt"), 4, 1),
        (slurm("vllm", tensor_parallel_size=4, pipeline_parallel_size=1), 4, 1),
        (slurm("vllm", pipeline_parallel_size=2), 4, 2),
        (slurm("sglang", environment={"SGLANG_TENSOR_PARALLEL_SIZE": "2"}), 2, 1),
    ],
)
def test_sizes_default_around_the_users_own(seen, settings, tensor, pipeline):
    names = FRAMEWORKS[settings.distributed.launcher.removesuffix("-lm")].variables

    variables = seen(settings)

    assert (variables[names["tensor"]], variables[names["pipeline"]]) == (str(tensor), str(pipeline))


def test_the_users_variables_stay(seen):
    own = {"MAD_MULTI_NODE_RUNNER": "mine", "MASTER_PORT": "5", "DEEPSPEED_LAUNCHER": "deepspeed"}

    assert seen(slurm("deepspeed", environment=own)).items() >= own.items()


def test_without_a_launcher_a_script_is_one_process_a_node(seen):
    alone = seen(Settings(), node=0)

    assert seen(slurm(None))["WORLD_SIZE"] == "2"
    assert not {"RANK", "WORLD_SIZE"} & set(alone)
    assert "--nproc-per-node=4" in alone["MAD_MULTI_NODE_RUNNER"]


@pytest.mark.parametrize(
    ("launcher", "script", "prefix"),
    [
        ("torchrun", "a.py", "$MAD_MULTI_NODE_RUNNER"),
        ("torchrun", "a.sh", ""),
        ("vllm", "a.py", ""),
        (None, "a.py", ""),
    ],
)
def test_only_a_trainer_in_python_is_wrapped(launcher, script, prefix):
    assert plan_launch(slurm(launcher), 4, script).prefix == prefix


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (slurm("torchtitan", environment={"TORCHTITAN_TENSOR_PARALLEL_SIZE": "3"}), "divide 8: 1, 2, 4, 8"),
        (slurm("torchrun", nproc_per_node=8), "each node gets 4 GPUs"),
        (slurm("vllm", tensor_parallel_size=16), "need 16 GPUs"),
        (slurm("primus"), '"primus"'),
    ],
)
def test_what_does_not_fit_is_refused(settings, message):
    with pytest.raises(GpuyardError, match=message):
        plan_launch(settings, 4, "run.sh")


def test_every_slurm_context_of_the_corpus_fits(corpus):
    contexts = [json.loads(path.read_text()) for path in (corpus / "workloads/contexts").glob("*.json")]
    ours = [each for each in contexts if "slurm" in each and each.get("distributed", {}).get("launcher") in FRAMEWORKS]
    assert ours
    for context in ours:
        wanted, nodes, gpus = (
            context["distributed"],
            context["slurm"].get("nodes", 1),
            context["slurm"]["gpus_per_node"],
        )
        settings = slurm(
            wanted["launcher"], nodes, context.get("env_vars"), nproc_per_node=wanted.get("nproc_per_node")
        )

        assert plan_launch(settings, gpus, "run.sh").environment["WORLD_SIZE"] == str(nodes * gpus)
