"""A host's roles run again when code that serves that host has changed, and only then."""

import ast
import io
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import yaml
from ansible_collections.gpuyard.cluster.plugins.plugin_utils import packing
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster import role_sources
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features.registry import FEATURES

ROOT = Path(role_sources.__file__).parents[3]
OPTIONAL = frozenset([*FEATURES, "containers", "tcpx"])
ROLES = ["munge", "slurm_common", "slurm_controller", "slurm_compute", "slurm_database", *sorted(OPTIONAL)]

# Prints the hosts that a run would visit, after a run in which the file of each argument was different.
VISITED = """
import json, sys
from dataclasses import replace
from pathlib import Path
sys.path.insert(0, ".")
from plugins.module_utils.cluster.control.view import View
from plugins.module_utils.cluster.host.survey import Survey
from plugins.plugin_utils import packing
from plugins.plugin_utils.cluster import role_sources
from plugins.plugin_utils.cluster.preparation import Key, hosts_to_prepare
from plugins.plugin_utils.cluster.settings import HostSettings
from plugins.plugin_utils.cluster.situation import Host, Inventory, Situation

settings = {
    "head": HostSettings(features={"clock": {}}),
    "db": HostSettings(),
    "login": HostSettings(features={"users": {}}),
    "plain": HostSettings(),
    "rich": HostSettings(features={"gpu_driver": {}, "shared_home": {}}, containers={"runtimes": ["enroot"]}),
}
groups = {"controller": ["head"], "database": ["db"], "login": ["login"], "compute": ["plain", "rich"]}
inventory = Inventory({f"slurm_{group}": hosts for group, hosts in groups.items()})

def run(applied):
    for function in (*vars(role_sources).values(), *vars(packing).values()):
        getattr(function, "cache_clear", lambda: None)()
    hosts = {name: Host(Survey(name, key="k", applied=applied.get(name)), own) for name, own in settings.items()}
    return hosts_to_prepare(Situation(inventory, None, View(hosts["head"].survey), hosts), Key("k", None))

for name in sys.argv[1:]:
    applied = run({})
    with Path(name).open("a") as file:
        file.write("\\n")
    print(*run(applied))
"""
ALL = "head db login plain rich"
CHANGES = {
    "plugins/module_utils/programs/azure_blobs/service.py": "",
    "plugins/module_utils/cluster/metrics/server.py": "",
    "plugins/module_utils/cluster/ssh_guard/guard.py": "",
    "plugins/plugin_utils/cluster/playbook/summary.py": "",
    "roles/tcpx/tasks/main.yml": "",
    "roles/nccl/tasks/main.yml": "",
    "roles/alerts/files/gpuyard-alerts.timer": "",
    "plugins/module_utils/cluster/users/keys.py": "login",
    "plugins/module_utils/cluster/clock.py": "head",
    "plugins/module_utils/cluster/shared_home.py": "rich",
    "plugins/module_utils/cluster/proof/service.py": "head",
    "plugins/module_utils/cluster/gpu_driver/apt.py": "rich",
    "plugins/module_utils/cluster/containers/enroot_cache.py": "rich",
    "plugins/plugin_utils/cluster/containers.py": "rich",
    "plugins/module_utils/cluster/health/xids.py": "plain rich",
    "plugins/module_utils/cluster/load_test/ptx/heat.ptx": "plain rich",
    "plugins/plugin_utils/packing.py": "head plain rich",
    "roles/slurm_compute/handlers/main.yml": "plain rich",
    "roles/slurm_database/templates/slurmdbd.conf.j2": "db",
    "roles/slurm_database/files/a-new-file": "db",
    "roles/munge/tasks/key.yml": ALL,
    "roles/slurm_cluster/tasks/features.yml": ALL,
    "roles/slurm_cluster/vars/main.yml": ALL,
    "plugins/action/_inspect.py": ALL,
    "plugins/module_utils/cluster/packages/dnf.py": ALL,
    "plugins/module_utils/common/errors.py": ALL,
}


def test_a_changed_file_sends_the_roles_to_the_hosts_that_it_serves(tmp_path):
    for folder in ("plugins", "roles"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    assert [name for name in CHANGES if not (ROOT / name).exists()] == ["roles/slurm_database/files/a-new-file"]

    printed = subprocess.check_output([sys.executable, "-c", VISITED, *CHANGES], cwd=tmp_path, text=True)

    assert dict(zip(CHANGES, printed.splitlines(), strict=True)) == CHANGES


def items_in(data):
    """Yield every key of a YAML document with its value, at any depth."""
    for key, value in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        yield key, value
        yield from items_in(value)


def imported_by(path):
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.ImportFrom) and node.level:
            base = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            yield from filter(Path.is_file, [Path(f"{base}.py"), *(base / f"{each.name}.py" for each in node.names)])


@pytest.mark.parametrize("role", ROLES)
def test_nothing_that_a_role_uses_is_missed(role):
    """This reads the files with real parsers, where the product uses patterns."""
    sources = role_sources.sources_of([role], off=OPTIONAL - {role})
    used = {path for path in (ROOT / "roles" / role).rglob("*") if path.is_file()}
    for tasks in [path for path in used if path.parent.name in ("tasks", "handlers")]:
        for key, value in items_in(yaml.safe_load(tasks.read_text())):
            if str(key).startswith("gpuyard.cluster."):
                used |= set(ROOT.glob(f"plugins/*/{key.rpartition('.')[2]}.py"))
            if key == "gpuyard.cluster._node_program":
                members = zipfile.ZipFile(io.BytesIO(packing.build(value["entry"]))).namelist()
                packed = (name.partition("/")[2] for name in members if not name.endswith("__.py"))
                used |= {ROOT / "plugins/module_utils" / name for name in packed}

    python = (path for path in sources if path.suffix == ".py" and path.stem not in ("_inspect", "base", "preparation"))
    assert used.union(*map(imported_by, python)) - sources == set()


def test_what_cannot_be_followed_by_reading_is_only_what_the_digest_is_told():
    """The roles of groups and features are given to it. Any other computed name would be missed in silence."""
    sources = role_sources.sources_of(ROLES, off=frozenset())
    tasks = "".join(path.read_text() for path in sources if path.suffix == ".yml")
    # A program can load only what is packed with it. The application reaches hosts as login_tools' own release.
    plugins = (path for path in sources if "module_utils" not in path.parts and path.stem != "application")
    python = "".join(path.read_text() for path in plugins if path.suffix == ".py")

    assert set(re.findall(r"(?:gpuyard\.cluster\.|_tasks: |entry: )\S*\{\{ (\w+)", tasks)) == {
        "_slurm_cluster_feature",
        "_slurm_cluster_group",
    }
    assert not re.findall(r"_tasks:\n|lookup\(|role_path", tasks)
    assert not re.findall(r"\.call\(\s*[^\s\"].*|import_module\(.*|from ansible_collections.*", python)
