"""Fair use against real slurmctld, slurmd, slurmdbd and MariaDB. The GPUs' device files are stand-ins."""

import json
import shlex
from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.gres import GresChoices
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.describe import Node
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features import fair_use
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import validated
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.render import Cluster, render

from gpuyard.lab import images
from gpuyard.lab.engine import connect
from tests.cluster.slurm import eventually
from tests.real_slurm.conftest import SlurmBox
from tests.real_slurm.test_rendering import small, without_cgroups
from tests.unit.cluster import machines

DATABASE = """
useradd ada; useradd ben
install -d -o mysql /run/mysqld
setsid mariadbd --user=mysql --loose-innodb_snapshot_isolation=OFF > /tmp/mariadb.log 2>&1 &
until mariadb -e 'CREATE DATABASE slurm_acct_db; CREATE USER slurm@localhost; GRANT ALL ON *.* TO slurm@localhost'; do
    sleep 0.2
done
printf '%s\\n' DbdHost=localhost SlurmUser=slurm StorageType=accounting_storage/mysql StorageUser=slurm \\
    PidFile=/tmp/slurmdbd.pid > /etc/slurm/slurmdbd.conf
chown slurm /etc/slurm/slurmdbd.conf; chmod 600 /etc/slurm/slurmdbd.conf
setsid slurmdbd -D > /tmp/slurmdbd.log 2>&1 &
until ss -ltn | grep -q :6819; do sleep 0.2; done
"""
# The box has no systemd to ask.
APPLY = """
import json, sys
sys.path.insert(0, "/opt")
from module_utils.cluster.fair_use import apply, changes
apply.daemon.services.is_active = lambda unit: True
print(*apply.apply(changes.Declared(**json.loads(sys.argv[1])), last=True), sep="\\n")
"""


@pytest.fixture(params=["debian12", "debian13"])
def box(request):
    client, base = connect(), images.ensure_image(request.param, with_slurm=True)
    tag = f"{base}-database"
    if not images.exists(client, tag):
        images._derive(client, base, images._installing(("mariadb-server", "slurmdbd")), tag)
    options = {"hostname": "localhost", "network_mode": "none", "cap_add": ["NET_ADMIN"], "init": True}
    container = client.containers.run(tag, ["sleep", "900"], auto_remove=True, detach=True, **options)
    try:
        box = SlurmBox(container)
        box.add_module_utils()
        sh(box, DATABASE)
        yield box
    finally:
        container.kill()


def sh(box, script):
    code, output = box.run("bash", "-c", script)
    assert code == 0, output
    return output.strip()


def files(box, given):
    needs = fair_use.for_slurm(validated({"slurm_fair_use": given}), {"slurm_database": ["head"]})
    settings = replace(without_cgroups(box), feature_needs=[needs] if needs else [])
    settings.conf_extra["SchedulerParameters"] = ["sched_interval=2,bf_interval=2"]
    node = Node("n1", "n1", "n1", small(machines.A100), vars(GresChoices()))
    return render(Cluster("test", box.release, "localhost", "localhost", settings, "localhost"), {"n1": node})


def apply(box, given, **more):
    declared = fair_use.declared(validated({"slurm_fair_use": given}), ["nobody"])
    return box.run("python3", "-c", APPLY, json.dumps(vars(declared) | more))[1].strip()


def submit(box, user, options, script="sleep 600"):
    command = f"sbatch --parsable --chdir=/tmp --mem=10 {options} --wrap {shlex.quote(script)}"
    return box.run("runuser", "-u", user, "--", "sh", "-c", command)[1].strip()


def state(box, job):
    return sh(box, f"squeue --noheader --states=all --jobs={job} --format='%T %r'")


def test_fair_use_comes_to_a_busy_cluster_and_costs_no_job(box):
    assert box.register(files(box, None), "n1")[0] == "IDLE"
    running, queued = submit(box, "ada", "--gres=gpu:1"), submit(box, "ben", "--gres=gpu:1 --hold")
    eventually(lambda: state(box, running) == "RUNNING None")
    team = {"name": "team", "users": ["ada", "ben"], "shares": 3}
    quick = {"name": "preemptible", "grace_time": "3s"}
    given = {"gpus_per_user": 1, "default_time": "4h", "accounts": [team], "qos": [quick]}

    assert f"job {queued} of ben, who is not in an account" in apply(
        box, given | {"accounts": [team | {"users": ["ada"]}]}
    )
    assert "Add user ada, ben in team" in apply(box, given, new_default_time=True)
    assert apply(box, given) == ""
    restart = """
        printf %s "$1" > /etc/slurm/slurm.conf; scontrol shutdown slurmctld
        while pgrep -x slurmctld; do sleep 0.1; done
        start slurmctld; await slurmctld $! serving || cat /run/box/slurmctld.log
    """
    box.shell(restart, files(box, given)["slurm.conf"])

    assert "associations,limits,qos,safe" in sh(box, "scontrol show config")
    assert "QOSMaxGRESPerUser" in submit(box, "ada", "--gres=gpu:a100:2")
    capped = submit(box, "ada", "--gres=gpu:a100:1")
    eventually(lambda: state(box, capped) == "PENDING QOSMaxGRESPerUser")
    assert sh(box, f"squeue --noheader --jobs={capped} --format=%l") == "4:00:00"
    assert "billing=10" in sh(box, f"scontrol show job {capped}")
    saves = "trap 'touch saved; exit' USR1; touch at-work; while :; do sleep 1; done"
    count = len(machines.A100.cards) - 1
    yielding = submit(box, "ada", f"--qos=preemptible --gres=gpu:{count} --signal=B:USR1 --partition=debug", saves)
    eventually(lambda: box.run("test", "-e", "/tmp/at-work")[0] == 0)
    sh(box, f"scontrol release {queued}")
    eventually(lambda: state(box, queued) == "RUNNING None", 120)
    sh(box, "test -e /tmp/saved")
    assert sh(box, f"squeue --noheader --jobs={queued} --format=%l") == "UNLIMITED"

    said = apply(box, {"accounts": [{"name": "team", "users": ["ben"]}], "qos": [quick]})

    assert "GPUs per user cleared" in said and "shares cleared" in said and "ada in team: may submit no more" in said
    assert "AssocMaxSubmitJobLimit" in submit(box, "ada", "")
    sh(box, f"scontrol update JobId={capped} TimeLimit=5; scancel {yielding} || true")
    eventually(lambda: state(box, capped) == "RUNNING None", 120)
    assert state(box, running) == "RUNNING None"
