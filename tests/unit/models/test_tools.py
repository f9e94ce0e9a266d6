"""The shell is real. The GPUs are simulated, and the profilers are stand-ins that treat their arguments alike."""

import csv
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.formats.models.context.settings import ToolUse
from gpuyard.formats.models.tools import chain, trace
from gpuyard.formats.models.tools.known import TOOLS
from gpuyard.lab.simulation import tree
from gpuyard.lab.simulation.machine import Card, Machine
from tests.support.messages import without_warnings

POWER, VRAM = "gpu_info_power_profiler", "gpu_info_vram_profiler"
FAST = {"POWER_SAMPLING_RATE": "0.02", "VRAM_SAMPLING_RATE": "0.02"}


def plan(*uses, vendor="AMD", config=None):
    return without_warnings(chain.plan_tools)(
        [ToolUse(use) if isinstance(use, str) else use for use in uses], config, vendor
    )


class Node:
    def __init__(self, folder):
        self.folder, self.output, self.root = folder, folder / "out put", folder / "root"
        self.path = f"{folder}/bin:{os.defpath}"

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    def install(self, *cards):
        machine = Machine(cards, sockets=1, cores=1, threads=1)
        for name, text in (tree.files(machine) | dict.fromkeys(tree.device_files(machine), "")).items():
            self.write(f"root/{name}", text)
        self.write("bin/nvidia-smi", tree.nvidia_smi_script().replace("/usr/bin/python3", sys.executable, 1))

    def keep_to_busybox(self):
        busybox = shutil.which("busybox") or pytest.skip("no busybox")
        for name in ("sh", "date", "sleep", "mkdir", "mkfifo", "rm", "wc", "timeout"):
            (self.folder / "bin" / name).symlink_to(busybox)
        self.path = f"{self.folder}/bin"

    def run(self, tooling, model, rank=0):
        for name, text in tooling.files.items():
            self.write(f"files/{name}", text)
        lines = ["trap : USR1", *tooling.before, f"{tooling.prefix} {model}", "code=$?", *tooling.after, "exit $code"]
        environment = {
            "PATH": self.path,
            "ROCM_PATH": str(self.root),
            "GPUYARD_FILES": f"{self.folder}/files",
            "GPUYARD_OUTPUT": str(self.output),
            "GPUYARD_NODE_RANK": str(rank),
            "GPUYARD_SIMULATED_ROOT": str(self.root),
        }
        script = self.write("run/job.sh", "\n".join(lines))
        options = {"capture_output": True, "text": True, "timeout": 30, "start_new_session": True}
        return subprocess.run(["sh", script], cwd=script.parent, env=environment | tooling.environment, **options)

    def rows(self, name):
        return list(csv.reader((self.output / name).read_text().splitlines()))

    def assert_nothing_is_left(self):
        def running(process):
            try:
                return (
                    str(self.output).encode() in (process / "environ").read_bytes()
                    and (process / "comm").read_text() != "sleep\n"
                )
            except OSError:
                return False

        deadline = time.monotonic() + 20
        while left := list(filter(running, Path("/proc").glob("[0-9]*"))):
            assert time.monotonic() < deadline, left
            time.sleep(0.05)


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr(chain, "_PROJECT", str(tmp_path))
    return Node(tmp_path)


def until(name, lines):
    return f'until [ "$(wc -l < "$GPUYARD_OUTPUT/{name}_output.csv")" -ge {lines} ]; do sleep 0.02; done'


def test_the_last_tool_is_outermost_and_equal_prefixes_apply_once():
    tooling = plan(
        ToolUse("rocblas_trace", "a -x"),
        ToolUse("miopen_trace", "b", {"NCCL_DEBUG": "WARN"}),
        ToolUse("rccl_trace", "a -x "),
    )

    assert tooling.prefix == "b a -x"
    assert (tooling.environment["NCCL_DEBUG"], tooling.environment["ROCBLAS_LAYER"]) == ("WARN", "6")


def test_every_unusable_tool_is_named_at_once():
    with pytest.raises(GpuyardError, match=r'(?s)"rocprofv4".*"nsight".*rpd, miopen_trace: only for AMD'):
        plan("rocprofv4", "miopen_trace", "nsight", "rpd", "rccl_trace", vendor="NVIDIA")
    with pytest.raises(GpuyardError, match="rocprof, rocprofv3_memory: one profiler cannot run inside another"):
        plan("rocprof", "rocprofv3_memory")


# The names in tools.json of ROCm/madengine at ef87d05.
ROCPROF = """rocprof rocprof_hip_only rocprof_sys rocprofv3 rocprofv3_compute rocprofv3_memory rocprofv3_communication
    rocprofv3_full rocprofv3_lightweight rocprofv3_agent rocprofv3_agent_counter rocprofv3_perfetto
    rocprofv3_api_overhead rocprofv3_pc_sampling"""
OTHERS = """rpd rocm_trace_lite rocm_trace_lite_default rocblas_trace hipblaslt_trace miopen_trace tensile_trace
    rccl_trace test_tools_A test_tools_B gpu_info_power_profiler gpu_info_vram_profiler therock_check"""
# Like the real one, it refuses an option that it does not know, and runs the command once for each line of counters.
ROCPROFV3 = """
import argparse, pathlib, subprocess, sys
parser = argparse.ArgumentParser(allow_abbrev=False)
for name in "runtime sys hip hsa kernel marker memory-copy memory-allocation rccl scratch-memory".split():
    parser.add_argument(f"--{name}-trace", action="store_true")
for name in ("--stats", "--pc-sampling-beta-enabled"):
    parser.add_argument(name, action="store_true")
for name in ("-d", "-o", "-i", "--pc-sampling-method", "--pc-sampling-unit", "--pc-sampling-interval"):
    parser.add_argument(name)
parser.add_argument("--output-format", nargs="+", choices=["csv", "json", "pftrace"])
end = sys.argv.index("--")
given = parser.parse_args(sys.argv[1:end])
assert (given.pc_sampling_method, given.pc_sampling_unit) in [(None, None), ("stochastic", "cycles")]
assert not given.i or given.i.endswith(".txt")
passes = pathlib.Path(given.i).read_text().splitlines() if given.i else ["pmc: none"]
assert all(line.startswith("pmc: ") for line in passes)
pathlib.Path(given.d, "options").write_text(" ".join(sys.argv[1:end]))
sys.exit(max(subprocess.call(sys.argv[end + 1:]) for _ in passes))
"""


def test_all_of_madengines_tools_are_known():
    assert sorted(TOOLS) == sorted([*ROCPROF.split(), *OTHERS.split()])


@pytest.mark.parametrize("name", ROCPROF.split())
def test_each_rocprof_preset_runs_the_model_and_keeps_its_output(node, name):
    node.write("bin/rocprofv3", f"#!{sys.executable} -S{ROCPROFV3}")

    done = node.run(plan(name), "echo 'a  b'")

    assert (done.returncode, set(done.stdout.splitlines()), done.stderr) == (0, {"a  b"}, "")
    assert "-trace" in (node.output / "rocprof_output/options").read_text()
    assert (done.stdout.count("\n") > 1) == name.endswith(("compute", "memory", "full", "counter"))


def test_the_old_rocprof_serves_only_the_presets_that_it_can(node):
    node.write("bin/rocprof", '#!/bin/sh\necho "$1"; echo > "$3"; shift 3; exec "$@"\n')

    assert node.run(plan("rocprof_sys"), "echo ran").stdout == "--sys-trace\nran\n"
    assert "has no rocprofv3" in node.run(plan("rocprofv3_lightweight"), "echo ran").stderr


@pytest.mark.parametrize(("name", "mode"), [("rocm_trace_lite", "lite"), ("rocm_trace_lite_default", "default")])
def test_rocm_trace_lite_gets_its_mode(node, name, mode):
    assert "has no rtl" in node.run(plan(name), "echo ran").stderr
    node.write("bin/rtl", '#!/bin/sh\n[ "$1 $2 $4" = "trace --mode -o" ] && echo "$3" > "$5" && shift 5 && exec "$@"\n')

    assert node.run(plan(name), "echo ran").stdout == "ran\n"
    assert (node.output / "rocm_trace_lite_output/trace.db").read_text() == f"{mode}\n"


def test_therock_check_stops_a_job_in_an_image_without_it(node):
    assert node.run(plan("therock_check"), "echo ran").stdout == ""
    node.write("root/share/therock/therock_manifest.json", "{}")

    assert node.run(plan("therock_check"), "echo ran").stdout == "ran\n"


def test_madengines_test_tools_show_the_order_of_stacking(node):
    done = node.run(plan("test_tools_A", "test_tools_B", vendor="NVIDIA"), "echo ran")

    assert done.stdout == "pre_script B\npre_script A\ncmd_B\ncmd_A\nran\npost_script A\npost_script B\n"


@pytest.mark.parametrize("name", ["POWER_DEVICE", "POWER_SAMPLING_RATE", "POWER_OUTPUT_FILE"])
def test_a_sampler_s_bad_setting_is_refused(name):
    with pytest.raises(GpuyardError, match=name):
        plan(ToolUse(POWER, env_vars={name: "../1"}))


@pytest.mark.parametrize("use", ["rocprof", "rpd", ToolUse("rocprof", "rocprof --timestamp on")])
def test_a_missing_profiler_stops_the_job_before_the_model(node, use):
    done = node.run(plan(use), "echo ran")

    assert (done.returncode, done.stdout) == (1, "")
    assert "or remove the tool" in done.stderr


@pytest.mark.parametrize(
    ("tool", "program", "body", "kept"),
    [
        ("rocprof", "rocprofv3", 'echo > "$3/1_results.db"; shift 4; exec "$@"', "1_results.db"),
        ("rocprof", "rocprof", 'echo > "$2"; shift 2; for a; do c="$c \\"$a\\""; done; eval "$c"', "results.csv"),
        (ToolUse("rocprof", "rocprof"), "rocprof", 'echo > results.stats.csv; "$@"', "results.stats.csv"),
        ("rpd", "runTracer.sh", 'echo > "$2"; shift 2; "$@"', "trace.rpd"),
    ],
)
def test_a_profiler_s_output_is_kept_after_a_failure(node, tool, program, body, kept):
    node.write(f"bin/{program}", f"#!/bin/sh\n{body}\n")
    awkward = '$HOME "a" `b`\n'
    done = node.run(plan(tool), shlex.join(["sh", "-c", 'printf %s "$1"; exit 7', "", awkward]), rank=2)

    assert (done.returncode, done.stdout) == (7, awkward)
    assert (node.output / "node-2" / f"{getattr(tool, 'name', tool)}_output" / kept).exists()


def test_a_tools_config_changes_tools_and_defines_more(node):
    def tool(name):
        scripts = {f"{when}_scripts": [{"path": "say it.sh", "args": f"{when} {name}"}] for when in ("pre", "post")}
        return {"cmd": f"echo cmd {name} &&", **scripts}

    node.write("say it.sh", 'echo "$@"; echo > a_output.csv')
    entries = {"a": tool("a"), "b": tool("b"), "rocblas_trace": {"env_vars": {"ROCBLAS_LAYER": 2, "_note": "x"}}}
    config = node.write("tools.json", json.dumps({"tools": entries}))
    done = node.run(plan("a", "b", "rocblas_trace", config=config), "echo $ROCBLAS_LAYER")

    assert done.stdout.splitlines() == ["pre b", "pre a", "cmd b", "cmd a", "2", "post a", "post b"]
    assert (node.output / "a_output.csv").exists()


def test_all_faults_of_a_tools_config_come_at_once(node):
    config = node.write("tools.json", '{"tools": {"a": {"cmd": [],\n"pre_scripts": [{}]}}}')
    with pytest.raises(GpuyardError, match=r"(?s):1: tools.a.cmd.*:2: tools.a.pre_scripts\[0\].path"):
        plan(config=config)


def test_library_calls_are_counted_over_all_nodes_of_the_last_attempt(node):
    lines = [
        "Running kernel: old",
        "gpuyard: attempt 2",
        "Running kernel: k",
        "[node 1] Running kernel: k",
        "./rocblas-bench -f gemm",
        '- { rocblas_function: "sgemm", M: 8, call_count: 40 }',
        "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver conv -n 1",
        "hipblaslt-bench --api_method c -m 8",
    ]
    trace.digest(list(TOOLS), node.write("log", "\n".join(lines)), node.output, "m", "r1")

    assert [row[2:] for row in node.rows("library_trace.csv")] == [
        ["model", "library", "config", "calls"],
        ["m", "rocblas", '{ rocblas_function: "sgemm", M: 8 }', "40"],
        ["m", "tensile", "k", "2"],
        ["m", "rocblas", "./rocblas-bench -f gemm", "1"],
        ["m", "miopen", "./bin/MIOpenDriver conv -n 1", "1"],
        ["m", "hipblaslt", "hipblaslt-bench --api_method c -m 8", "1"],
    ]


@pytest.mark.parametrize("shell", ["system", "busybox"])
@pytest.mark.parametrize("vendor", ["NVIDIA", "AMD"])
def test_samplers_record_through_a_checkpoint_signal_and_then_end(node, vendor, shell):
    if vendor == "NVIDIA":
        node.install(Card("t4"), Card("t4", state="fallen"), Card("t4"))
        cards = json.loads((node.root / "nvidia-driver.json").read_text())
        cards[0] |= {"watts": "90.00", "used_mib": 3840}
        cards[2] |= {"watts": "[N/A]", "used_mib": "[N/A]"}
        node.write("root/nvidia-driver.json", json.dumps(cards))
    else:
        node.install(Card("mi300x"), Card("mi300x"), Card("mi210"))
        (node.root / "dev/dri/renderD136").unlink()
        node.write("root/sys/bus/pci/devices/0000:18:00.0/mem_info_vram_used", f"{196592 << 18}\n")
        shutil.rmtree(node.root / "sys/bus/pci/devices/0000:5e:00.0/hwmon")
        node.write("root/sys/bus/pci/devices/0000:5e:00.0/mem_info_vram_used", "")
    if shell == "busybox":
        node.keep_to_busybox()
    model = f"{until(POWER, 3)}; kill -s USR1 0; {until(POWER, 8)}; {until(VRAM, 8)}; false"
    done = node.run(plan(ToolUse(POWER, env_vars=FAST), VRAM, vendor=vendor), model)

    assert (done.returncode, done.stderr) == (1, "")
    for tool, title, value in ((POWER, "Power(Watt)", "90.00"), (VRAM, "vram(%)", "25.00")):
        header, *rows = node.rows(f"{tool}_output.csv")
        assert header == ["time", f"{title} GPU0", f"{title} GPU{2 if vendor == 'NVIDIA' else 1}"]
        assert {tuple(row[1:]) for row in rows} == {(value, "")}
        assert all(re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{6}", row[0]) for row in rows)
    node.assert_nothing_is_left()


@pytest.mark.parametrize(("model", "code"), [("true", 0), ("kill -s KILL $$", -signal.SIGKILL)])
def test_a_sampler_keeps_to_its_gpus_and_does_not_outlive_a_short_or_killed_job(node, model, code):
    node.install(Card("t4"), Card("t4"))

    assert node.run(plan(ToolUse(POWER, env_vars={"POWER_DEVICE": "1"}), vendor=""), model, rank=1).returncode == code
    assert [row[1:] for row in node.rows(f"node-1/{POWER}_output.csv")[:2]] == [["Power(Watt) GPU1"], ["60.00"]]
    node.assert_nothing_is_left()


@pytest.mark.parametrize(("vendor", "said"), [("AMD", "no GPU 4"), ("NVIDIA", "nvidia-smi shows no GPU")])
def test_a_sampler_without_its_gpu_stops_the_job(node, vendor, said):
    node.install(Card("mi210"))
    done = node.run(plan(ToolUse(VRAM, env_vars={"VRAM_DEVICE": "0, 4"}), vendor=vendor), "echo ran")

    assert (done.returncode, done.stdout) == (1, "")
    assert said in done.stderr


@pytest.mark.parametrize("name", ["h100-mig-590.csv", "rtx-2080-super-610.csv"])
def test_what_a_real_nvidia_smi_printed_is_understood(node, corpus, name):
    with (corpus / "hardware/nvidia-smi-csv" / name).open() as file:
        row = next(csv.DictReader(file, skipinitialspace=True))
    watts = row["power.draw [W]"].removesuffix(" W")
    node.write("bin/nvidia-smi", f"#!/bin/sh\necho '{row['timestamp']}, {row['index']}, {watts}'\n")
    node.run(plan(POWER, vendor="NVIDIA"), "true")

    assert node.rows(f"{POWER}_output.csv")[1] == [row["timestamp"].replace("/", "-") + "000", watts]


def test_the_scripts_pass_shellcheck(node):
    shellcheck = shutil.which("shellcheck") or pytest.skip("no shellcheck")
    tooling = plan("rocprofv3_full", *OTHERS.split())
    job = "\n".join(["#!/bin/sh", *tooling.before, f"{tooling.prefix} true", *tooling.after])
    paths = [node.write(name, text) for name, text in {**tooling.files, "job.sh": job}.items()]

    assert subprocess.run([shellcheck, *paths], capture_output=True, text=True).stdout == ""
