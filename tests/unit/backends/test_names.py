"""Only backends/ knows the backends by name, so a new one is one line in the registry."""

import ast
import json
import subprocess
import sys
from pathlib import Path

from gpuyard.backends.registry import BACKENDS
from tests.support.backend_contract import REGISTER_AGAIN
from tests.unit.recorded.cases import ENVIRONMENT, FORMATS, IMAGE, PROJECT
from tests.unit.recorded.recording import masked

ROOT = Path(__file__).parents[3]
# The lab provisions Slurm in Docker, and is no user of the backends.
SOURCES = [
    path
    for folder in ("gpuyard", "plugins/module_utils/programs")
    for path in sorted((ROOT / folder).rglob("*.py"))
    if not path.is_relative_to(ROOT / "gpuyard/backends") and not path.is_relative_to(ROOT / "gpuyard/lab")
]
# Where these words belong to a file format that is not ours to change.
FORMATS_OF_OTHERS = {
    "madengine's blocks, targets and data providers": ("formats/models/", "cli/model/run.py", "actions/models.py"),
    "mle-toolbox's tables and resources": ("config/read.py", "cli/experiment/__init__.py"),
    "the default of Target, and records of formats 1 and 2": ("core/run.py", "core/records.py"),
}
# Where the word means something else.
HOMONYMS = {
    "docker": ("core/capabilities.py", "core/image_names.py", "formats/pipelines/run/image.py"),
    "local": ("cli/pipeline/start.py", "cli/retrieve.py", "plugins/module_utils/programs/datasets/providers.py"),
    "slurm": ("cli/check.py",),
}
_DRY_RUNS = f"""
{REGISTER_AGAIN}
import json, shlex, sys
from click.testing import CliRunner
from gpuyard.cli import main
results = [CliRunner().invoke(main, shlex.split(line), catch_exceptions=False) for line in json.load(sys.stdin)]
print(json.dumps([(each.exit_code, each.output) for each in results]))
"""


def names_in(tree):
    """Without the programs that start a command line, such as ["docker", "save"]."""
    lists = (node for node in ast.walk(tree) if isinstance(node, ast.List | ast.Tuple) and len(node.elts) > 1)
    programs = {node.elts[0] for node in lists if getattr(node.elts[0], "value", None) == "docker"}
    constants = (node for node in ast.walk(tree) if isinstance(node, ast.Constant) and node not in programs)
    return [node for node in constants if isinstance(node.value, str) and node.value in BACKENDS]


def test_no_file_outside_backends_names_a_backend():
    excused = tuple(f"gpuyard/{name}" for names in FORMATS_OF_OTHERS.values() for name in names)
    found = [
        f"{name}:{node.lineno}: {node.value}"
        for path in SOURCES
        if not (name := str(path.relative_to(ROOT))).startswith(excused)
        for node in names_in(ast.parse(path.read_text()))
        if name.removeprefix("gpuyard/") not in HOMONYMS.get(node.value, ())
    ]

    assert len(SOURCES) > 100 and found == []


def test_not_even_an_excused_file_compares_a_targets_backend_with_a_name():
    found = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Compare) and ast.unparse(node.left).endswith("backend") and names_in(node)
    ]

    assert found == []


def test_every_format_renders_for_slurm_under_another_name_as_for_slurm(tmp_path):
    """tests/real_slurm/test_another_name.py runs it."""
    for name, text in PROJECT.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    # The other contexts of models are for Docker and Kubernetes.
    lines = [line for line in FORMATS if not line.startswith("model") or "-f slurm" in line]
    both = [
        line.format(target=f"--dry-run --backend {backend}", image=f"--image {IMAGE}")
        for line in lines
        for backend in ("slurm", "pbs")
    ]
    env = {**ENVIRONMENT, "HOME": str(tmp_path / "home"), "PATH": str(tmp_path / "no-programs")}

    done = subprocess.run(
        [sys.executable, "-c", _DRY_RUNS], input=json.dumps(both), cwd=tmp_path, env=env, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    results = [(code, masked(text, tmp_path)) for code, text in json.loads(done.stdout)]
    for line, (_, slurm), (code, again) in zip(lines, results[::2], results[1::2], strict=True):
        assert (code, "on pbs" in again) == (0, True), f"{line}\n{again}"
        assert again.replace("pbs", "slurm") == slurm, line
