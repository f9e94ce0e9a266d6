"""A controller is lost, and rebuilt from its backup."""

import stat

import pytest

from tests.cluster.slurm import eventually

pytestmark = [pytest.mark.slow, pytest.mark.last]

RESTORE = "playbooks/restore.yml"


def test_a_rebuilt_controller_keeps_its_queue_and_its_history(lab, slurm, playbook, tmp_path):
    def alice(command):
        return slurm.sh(command, "login", "alice").strip()

    folder = alice("mktemp -d -p ~")

    def submit(name, options=""):
        script = f"echo ran >> {name}.runs; until [ -e {name}.go ]; do sleep 0.2; done; touch {name}.done"
        return alice(f"cd {folder}; sbatch --parsable --mem=50M --time=20 -J {name} {options} --wrap '{script}'")

    def state(job):
        return alice(f"sacct --noheader --allocations --parsable2 --format=State --jobs={job}")

    def has(name):
        return lab.run("login", f"test -e {folder}/{name}", "alice").ok

    alice(f"touch {folder}/old.go {folder}/again.go {folder}/waits.go")
    old, runs = submit("old"), submit("runs")
    waits, again = submit("waits", f"--dependency=afterok:{runs}"), submit("again", "--begin=now+1hour")
    eventually(lambda: state(old) == "COMPLETED" and has("runs.runs"))
    file = tmp_path / "backup.tar"
    given = {"gpuyard_backup_file": str(file)}

    assert playbook(name="playbooks/backup.yml", variables=given).code == 0
    assert stat.S_IMODE(file.stat().st_mode) == 0o600 and list(tmp_path.iterdir()) == [file]
    assert "has a queue of its own" in playbook(name=RESTORE, variables=given).failure

    slurm.sh(f"scontrol update JobId={again} StartTime=now")
    late = submit("late")
    eventually(lambda: has("late.runs") and state(again) == "COMPLETED")
    node = lab.record.nodes["controller"]
    lab.remove_node("controller")
    lab.add_node("controller", node.machine, node.groups, node.vars)
    try:
        assert not lab.run("controller", "test -e /var/lib/gpuyard/cluster.json").ok
        assert "runs jobs that this controller knows nothing of" in playbook().failure
        assert f"kills what it does not know: {late} on compute-" in playbook(name=RESTORE, variables=given).failure
        alice(f"touch {folder}/late.go")
        eventually(lambda: has("late.done"))
    finally:
        # Others' jobs are no reason to leave the lab without a controller.
        restored = playbook(name=RESTORE, variables=given | {"gpuyard_restore_lose_jobs": True})
    try:
        assert restored.code == 0
        queue = alice("squeue --noheader --format='%i %T %r'").splitlines()
        assert {f"{runs} RUNNING None", f"{waits} PENDING Dependency", f"{again} PENDING JobHeldUser"} <= set(queue)
        assert state(old) == "COMPLETED"
        assert int(submit("old")) > int(late)

        alice(f"touch {folder}/runs.go")
        eventually(lambda: state(runs) == state(waits) == "COMPLETED")
        assert alice(f"cd {folder}; cat runs.runs waits.runs again.runs").split() == ["ran"] * 3
        # The steps of the job that the backup never knew have to go too, and take no node out of service.
        nodes = lab.nodes("slurm_compute")
        eventually(lambda: not any(lab.run(node, "pgrep slurmstepd", "root").ok for node in nodes), seconds=120)
        eventually(lambda: {slurm.node(node) for node in nodes} == {"idle|none"})
    finally:
        lab.run("login", f"scancel {runs} {waits} {again}; rm -rf {folder}", "alice")
