"""A restore's quiet first start closes every partition, and real slurmctld must not remember that."""

import pytest

from tests.real_slurm.test_rendering import rendered, small, without_cgroups
from tests.unit.cluster import machines

QUIET_START = """
import pwd, subprocess, sys
from pathlib import Path
sys.path.insert(0, "/opt")
from module_utils.cluster.controller_backup import restoring
from module_utils.slurm.config import load
conf = Path("/etc/slurm/slurm.conf").read_text()
state = load({"slurm.conf": conf}).settings["statesavelocation"]
def sh(command):
    subprocess.run(["sh", "-ec", command], check=True)
sh(f"rm -rf /tmp/new; mkdir /tmp/new; cp -a /etc/slurm /tmp/new/quiet; mv {state} /tmp/new/state")
sh(f"{sys.argv[1]}; chown -R slurm: /tmp/new")
with restoring._quiet_controller(Path("/tmp/new"), conf, 100, pwd.getpwnam("slurm")) as env:
    sh(f"SLURM_CONF={env['SLURM_CONF']} sinfo --noheader --format=%a")
sh(f"mv /tmp/new/state {state}")
"""


# slurmctld first saves its partitions after five minutes, so an early backup has no such file.
@pytest.mark.parametrize("saved", [True, False])
def test_partitions_come_back_as_the_backup_had_them(slurm_box, saved):
    texts = rendered(slurm_box, {"n1": small(machines.MIXED)}, settings=without_cgroups(slurm_box))
    assert slurm_box.controller_accepts(texts)[0]
    slurm_box.add_module_utils()
    slurm_box.shell('scontrol shutdown slurmctld; read -r pid < /run/box/slurmctld.pid; await it "$pid" false')

    code, output = slurm_box.run("python3", "-c", QUIET_START, "true" if saved else "rm /tmp/new/state/part_state*")

    assert (code, output) == (0, "down\n")
    again = "start slurmctld; await slurmctld $! serving; sinfo --noheader --format=%a"
    assert slurm_box.shell(again) == (0, "up\n")
