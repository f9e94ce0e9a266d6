"""See that a run which was refused has left a lab as it was."""

import contextlib

# The proof, the alerts and the health check ("cards") go on keeping their own notes.
_HOST = """
find /etc/slurm /etc/gpuyard /etc/pam.d /etc/passwd /etc/systemd/system /usr/local /var/lib/dpkg/status \
    /var/lib/gpuyard -maxdepth 2 -type f ! -path '*/proofs/*' ! -name '.*' ! -name 'alerts*' ! -name cards \
    -printf '%p %C@\n'
systemctl show --property=MainPID --value munge slurmctld slurmd slurmdbd
"""
_SLURM = "sinfo --noheader --Node --format='%N %R %a %E'; squeue --noheader --name=wrap --format='%i %T %f %W'"


@contextlib.contextmanager
def nothing_changes(lab):
    def state():
        commands = [*((node, _HOST) for node in lab.nodes()), ("controller", _SLURM)]
        return {f"{node}: {line}" for node, command in commands for line in lab.run(node, command).stdout.splitlines()}

    before = state()
    assert any("/etc/slurm/slurm.conf" in line for line in before) and any("compute-01 " in line for line in before)
    yield
    after = state()
    assert after == before, f"gone: {sorted(before - after)}; new: {sorted(after - before)}"
