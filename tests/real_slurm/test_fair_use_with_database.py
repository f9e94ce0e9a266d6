"""Accounting and fair use come to a busy cluster together, and a leaver's jobs are held. The daemons are real."""

import json
from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features import fair_use
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import validated

from tests.cluster.slurm import eventually
from tests.real_slurm.test_fair_use import box, files, sh, state, submit  # noqa: F401

pytestmark = pytest.mark.parametrize(
    "box", [pytest.param("debian12", marks=pytest.mark.slow), "debian13"], indirect=True
)

TEAM = {"gpus_per_user": 2, "default_time": "4h", "accounts": [{"name": "team", "users": ["ada", "ben"]}]}
# The box has no systemd to ask.
START = """
import json, sys
sys.path.insert(0, "/opt")
from module_utils.cluster.fair_use import apply, changes
from module_utils.cluster.users import leavers
apply.daemon.services.is_active = lambda unit: True
"""
RESTART = """
    scontrol shutdown slurmctld
    while pgrep -x slurmctld; do sleep 0.1; done
    printf %s "$1" > /etc/slurm/slurm.conf
    sed -i 's/|.*//' "$(sed -n 's/^StateSaveLocation=//p' /etc/slurm/slurm.conf)/clustername"
    start slurmctld; await slurmctld $! serving || cat /run/box/slurmctld.log
"""


def without_accounting(machine):
    texts = files(machine, None)
    kept = [line for line in texts["slurm.conf"].splitlines(keepends=True) if not line.startswith("AccountingStorage")]
    return texts | {"slurm.conf": "".join(kept)}


def apply(machine, given, last):
    variables = validated({"slurm_fair_use": given})
    declared = replace(
        fair_use.declared(variables, []), new_default_time=True, storage=fair_use.storage_keys(variables, "localhost")
    )
    code = START + f"print(*apply.apply(changes.Declared(**json.loads(sys.argv[1])), last={last}))"
    return machine.run("python3", "-c", code, json.dumps(vars(declared)))[1]


def test_they_come_together_to_a_new_database_and_again_to_the_used_one(box):  # noqa: F811
    assert box.register(without_accounting(box), "n1")[0] == "IDLE"
    oldest = submit(box, "ada", "--gres=gpu:1")
    eventually(lambda: state(box, oldest) == "RUNNING None")

    for database in ("new", "used"):
        running = submit(box, "ada", "--gres=gpu:1", f"until [ -e {database} ]; do sleep 0.2; done")
        queued = submit(box, "ben", f"--gres=gpu:1 --dependency=afterok:{running}", "true")
        eventually(lambda job=running: state(box, job) == "RUNNING None")
        if database == "new":
            assert f"job {queued} of ben, who is not in an account" in apply(
                box, {"accounts": [{"name": "team", "users": ["ada"]}]}, last=False
            )

        said = apply(box, TEAM, last=False)
        box.shell(RESTART, files(box, TEAM)["slurm.conf"])
        said += apply(box, TEAM, last=True)

        assert "Traceback" not in said and ("Add user ada, ben in team" in said) == (database == "new")
        assert "associations,limits,qos,safe" in sh(box, "scontrol show config")
        eventually(lambda job=queued: state(box, job) == "PENDING Dependency")
        assert sh(box, f"squeue --noheader --jobs={queued} --format=%l") == "UNLIMITED"
        assert "QOSMaxGRESPerUser" in submit(box, "ada", "--gres=gpu:3")
        sh(box, f"touch /tmp/{database}")
        eventually(lambda job=queued: state(box, job) == "COMPLETED None")
        box.shell(RESTART, without_accounting(box)["slurm.conf"])
    assert state(box, oldest) == "RUNNING None"


def test_without_accounting_a_leavers_pending_jobs_are_held_and_the_running_ones_listed(box):  # noqa: F811
    assert box.register(without_accounting(box), "n1")[0] == "IDLE"
    array = submit(box, "ben", "--array=1-3%1")
    own, later, others = (submit(box, *each) for each in (("ben", "-H"), ("ben", "-b now+1hour"), ("ada", "-H")))
    running = eventually(lambda: sh(box, "squeue --noheader --states=RUNNING --format=%A"))

    held, (warning,) = json.loads(box.run("python3", "-c", START + 'print(json.dumps(leavers.hold_jobs(["ben"])))')[1])

    assert sorted(held) == sorted([array, own, later])
    assert f"Still running: job {running}. Held: job " in warning
    assert sh(box, "squeue --noheader --user=ben --states=PENDING --format=%r").split() == ["JobHeldAdmin"] * 3
    assert state(box, others) == "PENDING JobHeldUser"
    assert sh(box, "squeue --noheader --states=RUNNING --format=%A") == running
