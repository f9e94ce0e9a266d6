import json
import re

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.core.run import Checkpoint
from gpuyard.core.secrets.names import is_secret
from gpuyard.formats.models.context import explain, keys
from gpuyard.formats.models.context.merge import read_context
from gpuyard.formats.models.context.settings import Distributed, LogRules, Script, SlurmSettings, ToolUse
from gpuyard.formats.models.model import Machine, Model
from tests.support.messages import warn_to, without_warnings

UNKNOWN = Machine()


def read(inline=None, file=None, warn=pytest.fail, saved=None, environ=None):
    warn_to(warn)
    return read_context(None if inline is None else json.dumps(inline), file, saved=saved, environ=environ or {})


def settings(inline, model=None, machine=UNKNOWN, **more):
    return read(inline, **more).settings(model, machine)


def test_each_level_beats_those_below_it_key_by_key(tmp_path):
    file = tmp_path / "c.json"
    file.write_text('{"slurm": {"nodes": 2},\n"env_vars": {"A": "file", "B": 1.10, "_why": "x", "NCCL_TIMEOUT": null}}')
    saved = {"env_vars": dict.fromkeys("ABC", "saved"), "slurm": {"account": "saved"}}
    model = Model("m", settings={"env_vars": dict.fromkeys(["A", "C", "D", "NCCL_DEBUG"], "model")})
    environ = {"SBATCH_ACCOUNT": "ignored", "SBATCH_PARTITION": "gpu", "MAD_GUEST_OS": "centos"}

    context = read({"env_vars": {"A": "inline"}}, file, saved=saved, environ=environ).with_flags({"mirrorlocal": "/m"})
    rows = {key: (value, origin) for key, value, origin in context.explain(model, Machine("AMD"))}

    expected = {
        "mirrorlocal": ("/m", "command line"),
        "env_vars.A": ("inline", "inline"),
        "env_vars.B": ("1.10", f"{file}:2"),
        "nodes": (2, f"{file}:1"),
        "env_vars.C": ("saved", "manifest"),
        "slurm.account": ("saved", "manifest"),
        "env_vars.D": ("model", "model m"),
        "env_vars.NCCL_DEBUG": ("model", "model m"),
        "slurm.time": ("24:00:00", "preset: multi-node"),
        "env_vars.MIOPEN_FIND_MODE": ("1", "preset: AMD"),
        "env_vars.OMP_NUM_THREADS": ("8", "preset: base"),
        "slurm.partition": ("gpu", "environment: SBATCH_PARTITION"),
        "guest_os": ("CENTOS", "environment: MAD_GUEST_OS"),
        "gpu_vendor": ("AMD", "detected"),
        "gpus_per_node": (1, "built-in"),
    }
    assert {key: rows[key] for key in expected} == expected
    assert not {"env_vars._why", "env_vars.NCCL_TIMEOUT"} & rows.keys()


def test_the_keys_of_a_docker_run_take_effect():
    found = settings(
        {
            "gpu_vendor": "nvidia",
            "env_vars": {"A": "general", "B": True},
            "docker_env_vars": {"A": "specific"},
            "context": {"env_vars": {"C": 3}, "pre_scripts": ["a.sh"]},
            "docker_build_arg": {"BASE_DOCKER": "base"},
            "docker_mounts": {"/etc/passwd": "/host"},
            "docker_gpus": "7, 0,2-4",
            "docker_cpus": 3,
            "MAD_CONTAINER_IMAGE": "image",
            "model_args": "",
            "timeout_multiplier": "2.5",
            "post_scripts": [{"path": "b.sh", "args": "-r", "_note": 1}],
            "encapsulate_script": "wrap",
            "tools": [{"name": "ROCPROF", "cmd": "x", "env_vars": {"D": 1, "_c": ""}}],
            "data": {"set": {"local": {"path": "/d", "_c": ""}}},
            "log_error_pattern_scan": "False",
            "log_error_patterns": [],
            "log_error_benign_patterns": "a, b",
            "gen_sys_env_details": False,
            "debug": True,
            "checkpoint": {"signal": "sigterm", "before": "5m"},
            "distributed": {"launcher": "vLLM", "master_port": "1234", "backend": "nccl"},
            "vllm": {"tensor_parallel_size": 1, "port": 8000},
        }
    )

    assert (found.target, found.gpu_vendor, found.image, found.model_args) == ("docker", "NVIDIA", "image", "")
    assert found.environment == {"A": "specific", "B": "true", "C": "3"}
    assert (found.build_args, found.mounts) == ({"BASE_DOCKER": "base"}, {"/etc/passwd": "/host"})
    assert (found.docker_gpus, found.docker_cpus, found.timeout_multiplier) == ((0, 2, 3, 4, 7), (3,), 2.5)
    assert (*found.pre_scripts, *found.post_scripts) == (Script("a.sh"), Script("b.sh", "-r"))
    assert (found.encapsulate_script, found.tools) == ("wrap", (ToolUse("rocprof", "x", {"D": "1"}),))
    assert (found.data, found.log_rules) == ({"set": {"local": {"path": "/d"}}}, LogRules(False, (), ("a, b",)))
    assert (found.gen_sys_env_details, found.debug, found.checkpoint) == (False, True, Checkpoint("TERM", 300))
    assert found.distributed == Distributed("vllm", None, "nccl", 1234, 1, None, 8000)
    assert found.raw["docker_mounts"] == found.mounts


def test_slurm_keys_are_read_and_others_go_to_sbatch():
    block = {"time": "1-12:00:00", "mem": "64G", "exclude": "n[1,3], m", "modules": ["a/1", "b"], "qos": ""}
    block |= {"mail-type": "begin,end", "mem_per_gpu": "8G", "contiguous": True, "hold": False, "exclusive": "user"}
    block |= {"partiton": "gpu", "auto_cleanup_nodes": True, "network_interface": "ib0"}
    warnings = []

    found = settings({"slurm": block, "env_vars": {"GLOO_SOCKET_IFNAME": "eth1"}}, warn=warnings.append)

    options = ("--mail-type=BEGIN,END", "--mem-per-gpu=8G", "--contiguous", "--partiton=gpu", "--exclusive=user")
    assert found.slurm == SlurmSettings(
        time_s=129600, memory_mib=65536, exclude=("n1", "n3", "m"), modules=("a/1", "b"), sbatch=options
    )
    assert (found.environment["NCCL_SOCKET_IFNAME"], found.environment["GLOO_SOCKET_IFNAME"]) == ("ib0", "eth1")
    assert len(warnings) == 2
    assert 'The nearest known one is "partition"' in warnings[0]
    assert "never kills" in warnings[1]


@pytest.mark.parametrize("vendor", ["", "AMD", "NVIDIA"])
@pytest.mark.parametrize("nodes", [1, 4])
@pytest.mark.parametrize(("gpus", "present"), [(1, 1), (1, 8), (-1, 1), (-1, None), (4, 8), (8, 8), (-1, 8), (0, 8)])
def test_presets_assume_nothing_of_the_site(vendor, nodes, gpus, present):
    found = settings({"slurm": {"nodes": nodes, "gpus_per_node": gpus}}, machine=Machine(vendor, present))

    names = " ".join(found.environment)
    assert not re.search("_IB_|IFNAME|P2P", names)
    assert bool(re.search("MIOPEN|HSA_|RCCL|HW_QUEUES", names)) == (vendor == "AMD" and gpus != 0)
    assert (found.slurm.partition, found.gpu_vendor) == (None, vendor)
    assert found.slurm.exclusive == (present == 8 and gpus in (8, -1))


@pytest.mark.parametrize(
    ("inline", "model", "expected"),
    [
        ({}, Model("m"), (1, 1, None)),
        ({}, Model("m", n_gpus=-1), (1, -1, None)),
        ({"n_gpus": "0"}, Model("m", n_gpus=4), (1, 0, None)),
        ({"slurm": {}}, Model("m", n_gpus=-1, settings={"slurm": {"nodes": 2, "gpus_per_node": 4}}), (2, 4, None)),
        ({"slurm": {}}, Model("m", n_gpus=1, settings={"slurm": {"gpus_per_node": 4}}), (1, 4, None)),
        ({"slurm": {}, "distributed": {"nnodes": 2, "nproc_per_node": 4}}, Model("m", n_gpus=1), (2, 4, 4)),
        ({"distributed": {"nproc_per_node": 2}}, Model("m", n_gpus=0), (1, 0, 2)),
        ({"slurm": {"nodes": 1}}, Model("m", settings={"distributed": {"nnodes": 4}}), (1, 1, None)),
        ({"gpu_count": 2}, Model("m", settings={"distributed": {"nproc_per_node": 8}}), (1, 2, None)),
        ({"distributed": {"enabled": False, "launcher": "primus", "nnodes": 2}}, None, (1, 1, None)),
        ({"k8s": {"gpu_count": 8}, "distributed": {"nnodes": 2, "nproc_per_node": 4}}, None, (2, 4, 4)),
    ],
)
def test_counts_are_reconciled(inline, model, expected):
    found = settings(inline, model)

    assert (found.nodes, found.gpus_per_node, found.distributed and found.distributed.nproc_per_node) == expected


@pytest.mark.parametrize(
    ("inline", "message"),
    [
        ({"slurm": {"nodes": 2}, "distributed": {"nnodes": 4}}, "slurm.nodes: asks for 2 nodes.*nnodes.* 4"),
        ({"slurm": {"gpus_per_node": 2}, "n_gpus": 4}, "Make them equal"),
        ({"n_gpus": 2, "distributed": {"nproc_per_node": 4}}, "4 processes .* 2 GPUs"),
        ({"n_gpus": 3, "docker_gpus": "0,1"}, "names 2 GPUs"),
        ({"distributed": {"launcher": "primus"}}, '"primus" is not supported'),
        ({"distributed": {"port": 1, "master_port": 2}}, "sets distributed.port again"),
        ({"slurm": {}, "kubernetes": {}}, "has both"),
        ({"gpu_vendor": "intel", "slurm": {"time": "soon"}, "env_vars": {"A-B": 1}}, "intel.*\n.*soon.*\n.*A-B"),
        ({"docker_gpus": "4-2"}, "rising ranges"),
        ({"docker_mounts": {"data": "/data"}}, "no absolute path"),
        ([], "Write keys and their values"),
    ],
)
def test_contradictions_and_bad_values_are_refused(inline, message):
    with pytest.raises(GpuyardError, match=message):
        read(inline)


@pytest.mark.parametrize(
    ("inline", "message"),
    [
        ({"gpu_vendr": "AMD"}, '"gpu_vendor"'),
        ({"partition": "gpu"}, '"slurm.partition"'),
        ({"slurm": {}, "docker_gpus": "0"}, "docker_gpus: has no effect"),
        ({"deploy": "local", "slurm": {"nodes": 2}}, "slurm: has no effect"),
        ({"vllm": {"port": 1}}, "launcher is not vllm"),
    ],
)
def test_a_key_without_effect_is_warned_of_once(inline, message):
    warnings = []
    context = read(inline, warn=warnings.append)

    assert context.settings(Model("a"), UNKNOWN).nodes == context.settings(Model("b"), UNKNOWN).nodes == 1
    assert [message in warning for warning in warnings] == [True]


def test_what_is_given_now_chooses_the_target_before_a_manifest():
    assert read({"slurm": {}}, saved={"target": "local"}).target == "slurm"
    assert read({"deploy": "Docker"}, saved={"slurm": {"nodes": 2}}).target == "docker"
    assert read(saved={"slurm": {}, "k8s": None}).target == "slurm"


def test_only_a_manifests_references_are_resolved():
    variables = {"A": "${HOME}/a", "B": "${UNSET}", "C": "${UNSET:-c}", "HEADER": "Bearer ${MY_TOKEN}"}
    saved = {"env_vars": variables, "model_args": "${RANK}"}
    warnings = []

    context = read({"env_vars": {"D": "${HOME}"}}, None, warnings.append, saved, {"HOME": "/h", "MY_TOKEN": "t0p"})
    found = context.settings(Model("m", settings={"env_vars": {"E": "${HOME}"}}), UNKNOWN)

    assert found.environment == {"A": "/h/a", "C": "c", "D": "${HOME}", "E": "/h", "HEADER": "Bearer t0p"}
    assert (found.model_args, found.secrets) == ("${RANK}", ("HEADER",))
    assert ["${UNSET} is not set" in warning for warning in warnings] == [True]
    assert "t0p" not in str([context.given, found.raw, context.explain(None, UNKNOWN)])
    with pytest.raises(GpuyardError, match=r"slurm\.account: needs \$\{UNSET\}"):
        read(saved={"slurm": {"account": "${UNSET}"}})


def test_a_secret_is_in_no_explanation_or_manifest():
    secret = {"HF_TOKEN": "planted"}
    inline = {"env_vars": secret, "docker_build_arg": secret, "tools": [{"name": "rpd", "env_vars": secret}]}
    context = read(inline | {"model_args": "--db postgres://me:planted@db"})

    text = explain.as_text(context.explain(None, UNKNOWN))

    assert re.search(r"^env_vars.HF_TOKEN +\*+ +inline$", text, re.MULTILINE)
    assert "planted" not in text + str(context.given) + repr(context)
    with pytest.raises(GpuyardError, match=r"needs \$\{model_args\}"):
        read(saved=context.given, environ=secret)


def test_secrets_are_told_from_their_lookalikes():
    secrets = "MAD_SECRETS_X=1 HF_TOKEN=abc db_password=1234 WANDB_API_KEY=abc AWS_ACCESS_KEY_ID=a URL=https://a:b@c"
    others = "MAX_TOKENS=128 TOKENIZERS_PARALLELISM=false HF_TOKEN_PATH=/a PAD_TOKEN=<pad> USE_TOKEN=1 MONKEY=a A_KEY="

    assert [pair for pair in f"{secrets} {others}".split() if is_secret(*pair.split("="))] == secrets.split()


_NAMES = st.sampled_from([*keys.NAMES, "context", "nodes", "name", "path", "hint"])
_INNER = st.sampled_from(sorted({key for block in keys.BLOCKS.values() for key in block}))
_LEAVES = st.sampled_from([None, True, False, 0, 1, -1, 2, 1.5, "", "2", "vllm", "AMD", "${X}", "a[", "slurm", [], {}])
_JUNK = st.recursive(_LEAVES, lambda x: st.lists(x, max_size=2) | st.dictionaries(_NAMES | _INNER, x, max_size=3))


@given(*[st.dictionaries(_NAMES, _JUNK, max_size=2)] * 2)
def test_any_context_is_refused_or_survives_a_manifest(inline, saved):
    try:
        context = read(inline, warn=str, saved=saved, environ={"X": "${X}"})
    except GpuyardError as error:
        assert str(error).startswith(("--additional-context:", "manifest", "inline", "The context"))
    else:
        again = read(warn=str, saved=json.loads(json.dumps(context.given)), environ={"X": "${X}"})
        assert (again.target, again.vendor, again.given) == (context.target, context.vendor, context.given)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
def test_any_text_in_a_variable_is_unchanged(text):
    for inline in (json.dumps({"env_vars": {"A": text}}), repr({"env_vars": {"A": text}})):
        assert without_warnings(read_context)(inline, None, environ={}).settings(None, UNKNOWN).environment == {
            "A": text
        }


def test_every_context_of_the_corpus_is_read_or_names_its_launcher(corpus):
    files = sorted((corpus / "workloads/contexts").glob("*.json"))
    assert files
    for file in files:
        written = json.loads(file.read_text())
        launcher = written.get("distributed", {}).get("launcher")
        if launcher in ("sglang-disagg", "slurm_multi"):
            with pytest.raises(GpuyardError, match=f'"{launcher}" is not supported'):
                read(file=file, warn=str)
            continue
        warnings = []
        context = read(file=file, warn=warnings.append)
        assert all("k8s.recreate_shared_data_pvc: has no effect" in warning for warning in warnings)
        found = context.settings(Model("m", n_gpus=1), UNKNOWN)
        variables = written.get("context", written).get("env_vars", {})
        assert {name: value for name, value in variables.items() if name[0] != "_"}.items() <= found.environment.items()
        assert found.slurm.partition == written.get("slurm", {}).get("partition")
        assert read(saved=context.given, warn=str).settings(Model("m", n_gpus=1), UNKNOWN) == found


def test_every_context_of_the_guide_is_read_without_a_warning(corpus):
    guide = corpus.parent / "seeds/model-runs.md"
    if not guide.exists():
        pytest.skip("madengine's configuration guide is not beside the corpus")
    examples = [json.loads(text) for text in re.findall(r"```json\n(.*?)```", guide.read_text(), re.DOTALL)]
    contexts = [each for each in examples if isinstance(each, dict) and not {"data_sources", "dockerhub"} & set(each)]

    assert len(contexts) > 25
    for inline in contexts:
        otherwise = "slurm" if inline.get("distributed", {}).get("nnodes", 1) > 1 else "docker"
        assert settings(inline).target == next((name for name in ("slurm", "k8s") if name in inline), otherwise)
