"""The scripts of a model's job, run by a real shell. The GPUs are simulated, and the profiler is a stand-in."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuyard.formats.models.context.merge import read_context
from gpuyard.formats.models.context.settings import LogRules
from gpuyard.formats.models.model import Built, Machine, Model
from gpuyard.formats.models.results import log_scan
from gpuyard.formats.models.run.job import Placed, Planned, as_job
from gpuyard.formats.models.run.options import RunOptions
from gpuyard.lab.simulation import machine as simulated
from gpuyard.lab.simulation import tree
from gpuyard.lab.simulation.machine import Card
from tests.support.messages import without_warnings

GOOD = 'echo "performance: 12.5 samples_per_second"\n'
GFX = {"mi300x": 90402, "mi210": 90010}
SHOW = 'echo "saw $MAD_GPU_VENDOR|$MAD_SYSTEM_GPU_ARCHITECTURE|$MAD_SYSTEM_GPU_PRODUCT_NAME|$MAD_SYSTEM_HIP_VERSION|"'


class Node:
    def __init__(self, folder):
        self.folder, self.output, self.machine = folder, folder / "output", Machine()
        self.output.mkdir()
        (folder / "tmp").mkdir()

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)

    def install(self, *cards, tells_gfx=True):
        machine = simulated.Machine(cards, sockets=1, cores=1, threads=1)
        for name, text in (tree.files(machine) | dict.fromkeys(tree.device_files(machine), "")).items():
            told = tells_gfx and "\nvendor_id " in text
            self.write(f"root/{name}", text + f"gfx_target_version {GFX[cards[0].model]}\n" if told else text)
        if cards[0].model not in GFX:
            self.write("bin/nvidia-smi", tree.nvidia_smi_script().replace("/usr/bin/python3", sys.executable, 1))

    def run(self, script, keys=(), rank=0, env=(), **fields):
        model = Model(**{"name": "m", "scripts": "m/run.sh", "n_gpus": 0, **fields})
        self.write(f"project/{model.scripts}", script)
        context = without_warnings(read_context)(
            json.dumps({"gen_sys_env_details": False, **dict(keys)}), None, environ={}
        )
        options = RunOptions(self.folder / "project")
        planned = Planned(Built(model, "image"), context.settings(model, self.machine), self.machine, options)
        job = without_warnings(as_job)(planned, "m", Placed("image"), {}, True)
        root = self.folder / "root"
        for name, text in job.files.items():
            moved = text.replace("=/sys/class/", f"={root}/sys/class/").replace("_dev=/dev", f"_dev={root}/dev")
            self.write(f"files/{name}", moved)
        around = {
            "PATH": f"{self.folder}/bin:{os.defpath}",
            "TMPDIR": f"{self.folder}/tmp",
            "GPUYARD_FILES": f"{self.folder}/files",
            "GPUYARD_OUTPUT": str(self.output),
            "GPUYARD_NODE_RANK": str(rank),
            "GPUYARD_SIMULATED_ROOT": str(root),
        }
        return subprocess.run(
            ["sh", "-c", 'export FIRST=$$; exec sh "$0"', self.folder / "files" / Path(job.command[1]).name],
            cwd=options.root,
            env={**around, **job.environment, **dict(env)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=30,
            start_new_session=True,
        )

    @property
    def facts(self):
        return dict(line.split(" ", 1) for line in (self.output / ".facts").read_text().splitlines())


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


def test_an_nvidia_node_describes_itself(node):
    node.install(Card("t4"))
    # The simulation's table lacks CUDA's version.
    (node.folder / "bin/nvidia-smi").rename(node.folder / "bin/simulated")
    node.write("bin/nvidia-smi", '#!/bin/sh\n[ $# != 0 ] || echo "| CUDA Version: 12.8   |"\nexec simulated "$@"')

    done = node.run(SHOW, n_gpus=1)

    assert done.returncode == 0 and "saw NVIDIA|Tesla T4|Tesla T4|12.8|" in done.stdout
    assert node.facts["architecture"] == "Tesla T4"


@pytest.mark.parametrize(("card", "architecture"), [("mi300x", "gfx942"), ("mi210", "gfx90a")])
def test_an_amd_node_describes_itself(node, card, architecture):
    node.install(Card(card))
    node.write("bin/hipconfig", "#!/bin/sh\necho 6.4.43482-0f2d60242")

    done = node.run(SHOW, {"gpu_vendor": "AMD"}, n_gpus=1)

    assert done.returncode == 0 and f"saw AMD|{architecture}|" in done.stdout and "|6.4|" in done.stdout


@pytest.mark.parametrize(
    ("card", "named", "skipped"),
    [
        ("a100", "A100", True),
        ("a100", "A10", False),
        ("a100", "A100-SXM4", True),
        ("t4", "Tesla T4", True),
        ("mi300x", "gfx942", True),
        ("mi300x", "gfx94", False),
    ],
)
def test_the_node_decides_on_skip_gpu_arch(node, card, named, skipped):
    node.install(Card(card))

    done = node.run(GOOD, n_gpus=1, skip_gpu_arch=("gfx908", named))

    assert (done.returncode, "skipped" in node.facts, "performance" not in done.stdout) == (0, skipped, skipped)


def test_an_amd_card_counts_even_if_its_driver_tells_no_architecture(node):
    node.install(Card("mi210"), tells_gfx=False)

    assert node.run(GOOD, n_gpus=1).returncode == 0


def test_a_skip_on_another_node_is_on_record(node):
    node.install(Card("mi210"))

    node.run(GOOD, rank=1, n_gpus=1, skip_gpu_arch=("gfx90a",))

    assert list(node.facts) == ["skipped"]


def test_a_run_on_cpus_has_no_architecture_to_skip(node):
    node.machine = Machine(architecture="gfx942")

    done = node.run(GOOD, skip_gpu_arch=("gfx942",))

    assert "performance" in done.stdout and node.facts["architecture"] == ""


@pytest.mark.parametrize("cards", [[Card("t4")], [Card("t4"), Card("t4", state="fallen")], [Card("mi210")]])
def test_a_node_with_too_few_gpus_fails_before_the_model(node, cards):
    node.install(*cards)

    done = node.run(GOOD, n_gpus=2)

    assert done.returncode == 1 and "of the job's 2 GPUs" in done.stdout and "performance" not in done.stdout


def test_the_tools_output_is_collected_after_a_failure(node):
    node.install(Card("mi210"))
    node.write("bin/rocprofv3", '#!/bin/sh\nout=$3; shift 4; "$@"; echo traced > "$out/trace.csv"; exit 0')
    tools = [{"name": "rocprof"}, {"name": "gpu_info_power_profiler", "env_vars": {"POWER_SAMPLING_RATE": "0.02"}}]

    done = node.run("sleep 0.3; exit 6", {"gpu_vendor": "AMD", "tools": tools}, n_gpus=1)

    assert done.returncode == 6 and (node.output / "rocprof_output/trace.csv").read_text() == "traced\n"
    assert len((node.output / "gpu_info_power_profiler_output.csv").read_text().splitlines()) > 1
    assert not list((node.folder / "tmp").iterdir())


def test_debug_shows_the_steps_and_no_secret(node):
    node.write("project/login.sh", "true")
    steps = [{"path": "login.sh", "args": "--token $MAD_SECRETS_HFTOKEN"}]
    keys = {"debug": True, "pre_scripts": steps, "post_scripts": steps, "gen_sys_env_details": True}
    env = {"MAD_SECRETS_HFTOKEN": "planted", "CUDA_MIRROR": "https://me:planted@mirror.example"}

    done = node.run(GOOD, keys, env=env)

    assert done.returncode == 0 and done.stdout.count("--token $MAD_SECRETS_HFTOKEN") == 2
    assert "planted" not in done.stdout + (node.output / "m_env.txt").read_text()


def test_debug_does_not_pass_off_another_nodes_lines_as_the_firsts(node):
    other = node.run(GOOD, {"debug": True}, rank=1).stdout
    node.write("log", f"{log_scan.MODEL_STARTS}\n{other}RuntimeError: late\n{log_scan.MODEL_ENDS}\n")

    found = log_scan.scan(node.folder / "log", LogRules())

    assert (found.performance, found.error) == ("", "RuntimeError: late")


@pytest.mark.parametrize("place", [".", "..", "$GPUYARD_OUTPUT"])
def test_this_runs_multiple_results_are_kept_wherever_they_were_written(node, place):
    for stale in ("project/out.csv", "project/m/out.csv", "output/out.csv"):
        node.write(stale, "stale")

    assert node.run("true", multiple_results="out.csv").returncode == 0
    assert not (node.output / "out.csv").exists()
    assert node.run(f'echo new > "{place}/$MAD_OUTPUT_CSV"', multiple_results="out.csv").returncode == 0
    assert (node.output / "out.csv").read_text() == "new\n"


def test_results_outlive_a_run_directory_that_the_model_removes(node):
    done = node.run("cd ..; echo new > out.csv; rm -r run_directory", multiple_results="out.csv")

    assert done.returncode == 0 and (node.output / "out.csv").read_text() == "new\n"


def test_a_model_that_ends_at_once_neither_waits_for_its_time_out_nor_is_blamed_for_it(node):
    # On a busy node the clock may not have run yet, and is then as deaf as this one.
    node.write("bin/sleep", f"#!/bin/sh\ntrap '' TERM; : > {node.folder}/deaf; exec /bin/sleep \"$@\"")

    done = node.run(f"until [ -e {node.folder}/deaf ]; do :; done; {GOOD}", timeout_s=10)

    assert done.returncode == 0 and "timed out" not in done.stdout and "Killed" not in done.stdout


@pytest.mark.parametrize("code", [0, 5])
def test_a_model_may_empty_the_temporary_folder(node, code):
    assert node.run(f'rm -rf "{node.folder}"/tmp/*; exit {code}').returncode == code


@pytest.mark.parametrize("step", ["model", "pre"])
def test_on_slurm_a_signal_to_the_first_process_reaches_the_script(node, step):
    waits = 'trap "trap \\"\\" TERM; sleep 0.5; echo told; exit 0" TERM; sleep 25 & kill -TERM $FIRST; wait'
    node.write("project/pre.sh", waits if step == "pre" else "true")
    node.write("project/post.sh", "echo tidied")
    keys = {"slurm": {"gpus_per_node": 0}, "pre_scripts": [{"path": "pre.sh"}], "post_scripts": [{"path": "post.sh"}]}

    done = node.run(waits if step == "model" else GOOD, keys, env={"SLURM_JOB_ID": "7", "GPUYARD_JOB_ID": "7"})

    assert done.returncode == 143 and "told\n" in done.stdout and "tidied\n" in done.stdout
    assert "performance" not in done.stdout
    # A script that takes its time to save is waited for.
    assert done.stdout.index("told") < done.stdout.index("tidied")


@pytest.mark.parametrize("code", [0, 7])
def test_on_slurm_the_exit_code_is_the_models(node, code):
    assert node.run(f"exit {code}", {"slurm": {"gpus_per_node": 0}}).returncode == code


TEXT = st.text(st.sampled_from([*" \t\n'\"`$\\!#&;|<>*?[](){}~%=:,-", "é", "模", "a"]), min_size=1, max_size=10)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(name=TEXT, value=TEXT, folder=TEXT, file=TEXT)
def test_any_text_reaches_the_script_unchanged(name, value, folder, file):
    with tempfile.TemporaryDirectory() as scratch:
        node = Node(Path(scratch))
        script = 'printf "%s\\0" "$MAD_MODEL_NAME" "$TEXT" "$0" > "$GPUYARD_OUTPUT/seen"'

        done = node.run(script, name=name, scripts=f"{folder}/{file}.sh", env={"TEXT": value})

        assert done.returncode == 0, done.stdout
        assert (node.output / "seen").read_text().split("\0") == [name, value, f"./{file}.sh", ""]


@pytest.mark.parametrize("keys", [{}, {"gpu_vendor": "NVIDIA"}, {"gpu_vendor": "AMD"}])
def test_a_model_with_no_gpu_and_no_nvidia_smi_does_not_run(node, keys):
    done = node.run(GOOD, keys, n_gpus=1)

    assert done.returncode == 1 and "no more than 0 of the job's 1 GPUs" in done.stdout
    assert "performance" not in done.stdout


def test_an_image_without_nvidia_smi_runs_where_it_has_the_devices(node):
    node.install(Card("t4"))
    (node.folder / "bin/nvidia-smi").unlink()

    assert node.run(GOOD, {"gpu_vendor": "NVIDIA"}, n_gpus=1).returncode == 0
