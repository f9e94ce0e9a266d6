"""See that a run which was refused has left a lab as it was."""

import contextlib

_HOST = """
find /etc/slurm /etc/gpuyard /etc/pam.d /etc/passwd /etc/systemd/system /usr/local /var/lib/dpkg/status \
    /var/lib/gpuyard -maxdepth 2 -type f ! -path '*/proofs/*' ! -name '.*' ! -name 'alerts*' -printf '%p %C@\n' | sort
systemctl show --property=MainPID --value munge slurmctld slurmd slurmdbd
"""
_SLURM = "sinfo --noheader --Node --format='%N %R %a %E'; squeue --noheader --name=wrap --format='%i %T %f %W'"


@contextlib.contextmanager
def nothing_changes(lab):
    def state():
        return {node: lab.run(node, _HOST).stdout for node in lab.nodes()}, lab.run("controller", _SLURM).stdout

    before = state()
    assert "/etc/slurm/slurm.conf" in before[0]["controller"] and "compute-01" in before[1]
    yield
    assert state() == before
