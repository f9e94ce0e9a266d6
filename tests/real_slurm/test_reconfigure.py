"""A real slurmctld that takes longer than MessageTimeout over new files has not refused them."""

from tests.real_slurm.test_rendering import rendered, small, without_cgroups
from tests.unit.cluster import machines

# slurmctld stands still until an ordinary command, sent after ours, has given up on it. The box has no systemd to ask.
RECONFIGURE = """
import os, signal, subprocess, sys
from concurrent.futures import ThreadPoolExecutor
sys.path.insert(0, "/opt")
from module_utils.cluster.control import daemon
daemon.services.is_active = lambda unit: True
slurmctld = int(open("/run/box/slurmctld.pid").read())
os.kill(slurmctld, signal.SIGSTOP)
with ThreadPoolExecutor() as pool:
    ours = pool.submit(daemon.reconfigure)
    while not ours.done() and not subprocess.getoutput("ss -Htn state established dport = :6817"):
        pass
    print(subprocess.getoutput("scontrol show config").splitlines()[-1])
    os.kill(slurmctld, signal.SIGCONT)
    print("complaint:", ours.result())
"""


def test_a_slow_answer_is_waited_for(slurm_box):
    texts = rendered(slurm_box, {"n1": small(machines.MIXED)}, settings=without_cgroups(slurm_box))
    assert slurm_box.controller_accepts(texts)[0]
    slurm_box.add_module_utils()
    slurm_box.run("sh", "-c", "echo MessageTimeout=5 >> /etc/slurm/slurm.conf")

    _, output = slurm_box.run("python3", "-c", RECONFIGURE)

    assert "timed out" in output and "complaint: None" in output, output
    assert "MessageTimeout          = 5 sec" in slurm_box.run("scontrol", "show", "config")[1]
