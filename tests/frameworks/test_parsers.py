"""The words that the rendered script gives a program, judged by that program's real parser. No model is loaded."""

import json
import sys
from pathlib import Path

import pytest

from gpuyard.core.run import Job, Parallel, Resources, Run
from gpuyard.core.task_script import secrets_script
from gpuyard.core.validate import validate
from tests.frameworks.conftest import INSTALLED, missing
from tests.support.launching import finish, start_node, write_program

PARSE = str(Path(__file__).with_name("programs") / "parse.py")


@pytest.fixture
def words(tmp_path):
    for name in ("torchrun", "vllm", "sglang"):
        write_program(tmp_path / "echoes" / name, '#!/bin/sh\nprintf "%s\\n" "$@"\n')

    def words_of(launcher, command, nodes=2, node=0, **sizes):
        resources = Resources(nodes=nodes, gpus_per_node=4)
        job = Job("job", tuple(command.split()), launcher=launcher, resources=resources, parallel=Parallel(**sizes))
        validate(Run("run", (job,)))
        return finish([start_node(tmp_path, job, node, path=[tmp_path / "echoes"])])[1][0].splitlines()

    return words_of


@pytest.fixture
def parse(run):
    def parse_all(framework, parser, *lines):
        output = run(Job("parse", ("python3", PARSE, parser, json.dumps(lines))), framework)
        return json.loads(output.rpartition("parsed:")[2].splitlines()[0])

    return parse_all


def holds(parsed, **expected):
    assert {name: parsed[name] for name in expected} == expected


def titan_arguments(words):
    return words[words.index("torchtitan.train") + 1 :]


def test_vllm(words, parse):
    alone, first, second, own, misspelt = parse(
        "vllm-0.35.0",
        "vllm",
        words("vllm", "org/model --dtype bfloat16", nodes=1),
        words("vllm", "org/model"),
        words("vllm", "org/model", node=1),
        words("vllm", "vllm serve org/model -tp 2 --data_parallel_size=2 --port 9000"),
        words("vllm", "org/model --tensor-paralel-size 4"),
    )

    holds(alone, model_tag="org/model", dtype="bfloat16", tensor_parallel_size=4, nnodes=1, host="0.0.0.0", port=21007)
    holds(first, tensor_parallel_size=4, pipeline_parallel_size=2, nnodes=2, node_rank=0, headless=False)
    holds(second, node_rank=1, headless=True, master_addr="127.0.0.1", master_port=61007)
    holds(second, distributed_executor_backend="mp")
    holds(own, tensor_parallel_size=2, data_parallel_size=2, pipeline_parallel_size=2, port=9000)
    assert misspelt is None


def test_sglang(words, parse):
    lines = (
        words("sglang", "org/model --dtype bfloat16", nodes=1),
        words("sglang", "--model-path org/model --tp 8", node=1),
        words("sglang", "org/model --tp-sise 4"),
    )
    assert {line[0] for line in lines} == {"serve"}

    alone, second, misspelt = parse("sglang-1.0.1", "sglang", *(line[1:] for line in lines))

    holds(alone, model_path="org/model", dtype="bfloat16", tp_size=4, nnodes=1, host="0.0.0.0", port=21007)
    holds(second, tp_size=8, pp_size=1, nnodes=2, node_rank=1, dist_init_addr="127.0.0.1:61007")
    assert misspelt is None


@pytest.mark.parametrize(
    ("version", "command"),
    [
        ("0.2.2", "--job.config_file {toml}"),
        ("0.2.2", "{toml}"),
        ("0.3.0", "--module llama3 --config llama3_debugmodel --training.disable_cuda_graphs"),
    ],
)
def test_torchtitan_with_flags(words, parse, tmp_path, version, command):
    (tmp_path / "job.toml").write_text("[parallelism]\ndata_parallel_shard_degree = 1\n")
    command = command.format(toml="job.toml")

    good, misspelt = parse(
        f"torchtitan-{version}",
        "torchtitan_with_flags",
        titan_arguments(words("torchtitan", command, tensor=2, pipeline=2, context=2)),
        titan_arguments(words("torchtitan", f"{command} --parallelism.tensor_paralel_degree 2")),
    )

    holds(good, tensor_parallel_degree=2, pipeline_parallel_degree=2, context_parallel_degree=2)
    assert misspelt is None


def test_torchtitan_with_recipes(words, parse):
    command = "--module torchtitan_recipes.models.llama3 --config llama3_8b"

    good, misspelt, dotted = parse(
        "torchtitan-0.4.0",
        "torchtitan_with_recipes",
        titan_arguments(words("torchtitan", f"{command} --resume-step -1")),
        titan_arguments(words("torchtitan", f"{command} --resum-step -1")),
        # Why the launcher refuses sizes with this command line.
        [*command.split(), "--parallelism.tensor_parallel_degree", "2"],
    )

    holds(good, module="torchtitan_recipes.models.llama3", config="llama3_8b", resume_step=-1)
    assert misspelt is None
    assert dotted is None


def test_sglang_reads_its_key_from_the_config_that_it_is_given(tmp_path):
    merger = INSTALLED / "sglang-1.0.1/sglang/srt/utils/server_args_config_parser.py"
    if not merger.exists():
        missing(f"no SGLang in {INSTALLED}; run scripts/set-up frameworks")
    server = f"""#!{sys.executable}
import argparse, runpy, sys
# Its one import, without the package's own, which need a GPU's libraries.
actions = runpy.run_path("{merger.parents[1]}/arg_groups/argparse_actions.py")
sys.modules["sglang.srt.arg_groups.argparse_actions"] = argparse.Namespace(__spec__=None, **dict(
    (name, each) for name, each in actions.items() if not name.startswith("__")))
parser = argparse.ArgumentParser()
parser.add_argument("--api-key")
words = runpy.run_path("{merger}")["ConfigArgumentMerger"](parser).merge_config_with_args(sys.argv[2:])
print(parser.parse_known_args(words)[0].api_key)
"""
    write_program(tmp_path / "bin/sglang", server)
    write_program(tmp_path / "jobs/job/secrets.sh", secrets_script({"SGLANG_API_KEY": "007"}))
    job = Job("job", ("org/model",), launcher="sglang", secrets=("SGLANG_API_KEY",))

    assert finish([start_node(tmp_path, job, path=[tmp_path / "bin"], TMPDIR=str(tmp_path))]) == ([0], ["007\n"])
