"""A node whose Slurm no longer loads pyxis. The plugin is a stand-in, which the real Slurm loads or refuses."""

import base64
import subprocess

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers.configuration import OWN_FOLDER
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers.layout import (
    DEFAULT_SCRATCH,
    TESTED_COPY,
)

from gpuyard.lab.cluster import USER
from tests.cluster.slurm import eventually

PLUGIN = "/usr/local/lib/slurm/spank_pyxis.so"
ENROOT = "/usr/local/bin/enroot /usr/local/bin/enroot-nsenter"
LOST = "gpuyard health: pyxis is not loaded"
SOURCE = """
const char plugin_name[] = "pyxis", plugin_type[] = "spank";
const unsigned plugin_version = VERSION, spank_plugin_version = 1;
struct { char *name, *argument, *usage; int has_argument, value; void *callback; }
    spank_options[] = {{"container-image", "IMAGE", "a stand-in", 1}, {0}};
int slurm_spank_init(void) { return 0; }
"""


@pytest.fixture
def node(lab):
    return lab.nodes("slurm_compute")[-1]


@pytest.fixture
def build_for(slurm, node, tmp_path):
    def build(release, *paths):
        year, month = map(int, release.split("."))
        compiler = ["gcc", "-shared", "-fPIC", "-nostdlib", "-s", "-Wl,-N", f"-DVERSION={year << 16 | month << 8}"]
        subprocess.run([*compiler, "-o", tmp_path / "plugin", "-xc", "-"], input=SOURCE.encode(), check=True)
        text = base64.b64encode((tmp_path / "plugin").read_bytes()).decode()
        for path in paths:
            slurm.sh(f"echo {text} | base64 -d | install -D -m 644 /dev/stdin {path}", node)

    return build


@pytest.fixture
def with_pyxis(lab, slurm, playbook, node, build_for):
    if lab.run(node, f"test -e {TESTED_COPY}").ok:
        pytest.skip("the lab has the real pyxis, and test_role.py takes that away")
    build_for(slurm.release, PLUGIN)
    slurm.sh(f"for program in {ENROOT}; do install /usr/bin/true $program; done", node)
    slurm.sh("mkdir /etc/enroot; install -D /dev/null /usr/share/enroot/hooks.d/50-slurm-pmi.sh", node)
    try:
        variables = {"gpuyard_container_runtimes": ["apptainer", "pyxis"]}
        assert playbook("--limit", node, variables=variables).code == 0
        yield
    finally:
        slurm.sh(f"systemctl disable --now gpuyard-enroot-cache.timer; rm -r {PLUGIN} {ENROOT} /usr/share/enroot", node)
        slurm.sh(f"rm -rf /etc/enroot {DEFAULT_SCRATCH}/enroot", node)
        assert playbook("--limit", node, variables={"gpuyard_confirm": True}).code == 0


def test_the_node_takes_no_job_until_pyxis_is_mended(lab, slurm, with_pyxis, node, build_for):
    srun = f"srun --nodelist={node} --mem=50M --immediate=20 hostname"
    job = slurm.start_job(f"--nodelist={node} --mem=50M")
    # The role's other work for enroot.
    folder = slurm.sh(f"{OWN_FOLDER} {DEFAULT_SCRATCH}/enroot/cache", node, USER)
    assert slurm.sh(f"stat -c %U:%a {folder}", node) == f"{USER}:700"
    slurm.sh("systemctl is-active gpuyard-enroot-cache.timer && systemctl start gpuyard-enroot-cache", node)

    prolog_of_a_job = "SLURM_JOB_ID=999999 SLURM_JOB_UID=0 /usr/local/libexec/gpuyard-job-prolog"
    slurm.sh(prolog_of_a_job, node)

    build_for("21.08", PLUGIN, TESTED_COPY)
    slurm.sh("systemctl restart slurmd", node)

    assert slurm.node(node).startswith(f"draining|{LOST}")
    assert "made for Slurm 21.08" in slurm.sh("journalctl -u slurmd --lines=50", node)
    # A job that Slurm had sent before the drain.
    prolog = lab.run(node, prolog_of_a_job)
    assert not prolog.ok and "pyxis is not loaded" in prolog.stderr
    job.assert_alive()
    job.end()

    build_for(slurm.release, PLUGIN)
    slurm.sh("systemctl restart slurmd", node)

    eventually(lambda: slurm.in_service(node), 120)
    assert slurm.sh(srun, user=USER) == node and "--container-image" in slurm.sh("srun --help", node)
