"""A cluster that was built by hand on SchedMD's packages, with its own slurmdbd, is taken over under its jobs."""

import re

import pytest
import yaml

from gpuyard.lab.cluster import USER
from tests.cluster.slurm import eventually
from tests.cluster.unchanged import nothing_changes
from tests.support.slurm_smd import as_debians, as_slurm_smd

pytestmark = pytest.mark.last

NODES = ("compute-01", "compute-02", "compute-03")
ASKED = {"slurm_takeover": True}
OWN = """
PrologFlags=Contain
PrivateData=usage
JobSubmitPlugins=lua
Prolog=/etc/slurm/prolog.sh
HealthCheckProgram=/etc/slurm/nhc.sh
HealthCheckInterval=300
Include /etc/slurm/licenses.conf
Include /etc/slurm/nodes.conf
PartitionName=main Nodes=ALL Default=YES MaxTime=12:00:00
PartitionName=closed Nodes=compute-03 AllowGroups=root
"""
BESIDE = {
    "licenses.conf": "Licenses=matlab:1\n",
    "prolog.sh": '#!/bin/bash\necho "${#SLURM_JOB_ID}" > "/run/prolog-$SLURM_JOB_ID"\n',
    "nhc.sh": "#!/bin/sh\ntouch /run/nhc-ran\n",
    "job_submit.lua": (
        'function slurm_job_submit(job) if job.name == "banned" then return slurm.ERROR end return slurm.SUCCESS end\n'
        "function slurm_job_modify() return slurm.SUCCESS end\n"
    ),
}
# What Slurm itself says, but for what gpuyard adds to.
IN_FORCE = """
scontrol show config | grep -E '^(ClusterName|StateSave|PrivateData|JobSubmitPl|AccountingStorage(Type|Host))'
scontrol --oneliner show partition | sed 's/ NodeSets=ALL//'
scontrol --oneliner show licenses
sinfo --noheader --Node --format='%N %R %w %m' | sort
dpkg-query --show '*slurm*'
"""


def write(slurm, node, name, text):
    mode = 755 if text.startswith("#!") else 644
    slurm.sh(f"cat > /etc/slurm/{name} << 'END'\n{text.rstrip()}\nEND\nchmod {mode} /etc/slurm/{name}", node)


def restart(slurm):
    slurm.sh("systemctl restart slurmctld")
    for node in NODES:
        slurm.sh("systemctl restart slurmd", node)
    eventually(lambda: all(map(slurm.in_service, NODES)))


@pytest.fixture
def by_hand(playbook, slurm, lab, tmp_path, restored):
    (tmp_path / "database.yml").write_text("slurm_database: {hosts: {controller: }}")
    assert playbook("-i", tmp_path / "database.yml", variables={"gpuyard_verify": "never"}).code == 0
    ours = slurm.slurm_confs()["controller"].splitlines()
    nodes = [re.sub(r" Features=\S+", "", line) for line in ours if line.startswith("NodeName=")]
    nodes = [f"{line} Features=ib,rack7 Weight=10" if "compute-01" in line else line for line in nodes]
    keys = [line for line in ours if not re.match("#|Node|Part|Prolog|Epilog|Health|Reconfig|Scheduler|Unkill", line)]
    conf = re.sub("ClusterName=.*", "ClusterName=by-hand", "\n".join(keys) + OWN)
    conf = re.sub("StateSaveLocation=.*", "StateSaveLocation=/var/spool/by-hand", conf)
    slurm.sh("systemctl stop slurmctld gpuyard-proof; install -d -o slurm /var/spool/by-hand")
    slurm.sh("sed -i 1d /etc/slurm/slurmdbd.conf")
    for node in lab.nodes():
        slurm.sh("cp -a /etc/slurm /etc/slurm.ours; mv /var/lib/gpuyard /var/lib/gpuyard.ours", node)
        slurm.sh("rm -f /etc/gpuyard/node.json; sed -i 1d /etc/slurm/gres.conf /etc/slurm/cgroup.conf", node)
        for name, text in {"slurm.conf": conf, "nodes.conf": "\n".join(nodes), **BESIDE}.items():
            write(slurm, node, name, text)
        as_slurm_smd(lab, node)
    restart(slurm)
    yield
    slurm.cancel_all()
    slurm.sh("systemctl stop slurmctld gpuyard-proof; rm -r /var/spool/by-hand")
    for node in lab.nodes():
        as_debians(lab, node)
        slurm.sh('for each in /etc/slurm /var/lib/gpuyard; do rm -rf "$each"; mv "$each.ours" "$each"; done', node)
    slurm.sh("sed -i '1i # Managed by gpuyard.' /etc/slurm/slurmdbd.conf")
    restart(slurm)


def test_it_is_taken_over_only_when_asked_and_with_nothing_lost(by_hand, playbook, slurm, lab, tmp_path):
    job = slurm.start_job("--nodelist=compute-02 --gres=gpu:1 --mem=100 --licenses=matlab")
    queue = "sbatch --parsable --output=/dev/null --mem=100 --constraint=rack7 --licenses=matlab --wrap true"
    pending = slurm.sh(queue, user=USER)
    files, in_force, key = slurm.slurm_confs(), slurm.sh(IN_FORCE), slurm.sh("sha256sum /etc/munge/munge.key")
    database = slurm.sh("cat /etc/slurm/slurmdbd.conf; systemctl show --property=MainPID slurmdbd")

    with nothing_changes(lab):
        assert "was not written by gpuyard" in playbook().failure
        stranding = playbook(variables=ASKED | {"slurm_node_options": {"Features": "ib"}, "gpuyard_confirm": True})
        dropping = playbook(
            variables=ASKED | {"slurm_partitions": [{"name": "main"}], "slurm_conf_extra": {"PrologFlags": None}}
        )
    assert f'No node would have the feature "rack7", which job {pending} asked for' in stranding.failure
    assert "The partition closed" in dropping.failure and "locks users out" in dropping.failure

    result = playbook(variables=ASKED)

    assert result.code == 0 and "Nodes: 2 passed, 0 failed" in result.output
    job.assert_alive()
    assert slurm.sh(IN_FORCE) == in_force and "slurm-smd-slurmdbd" in in_force
    assert slurm.sh("cat /etc/slurm/slurmdbd.conf; systemctl show --property=MainPID slurmdbd") == database
    assert slurm.sh("sha256sum /etc/munge/munge.key") == key
    assert slurm.sh("cat /var/lib/gpuyard/before-takeover/slurm.conf", "compute-01") == files["compute-01"].strip()
    assert "Contain" in slurm.sh("scontrol show config | grep PrologFlags")
    assert not lab.run("controller", "srun --job-name=banned true", USER).ok
    assert not lab.run("controller", "srun --immediate --partition=closed true", USER).ok
    slurm.sh("rm -f /run/nhc-ran; /usr/local/libexec/gpuyard-health; test -e /run/nhc-ran", "compute-01")

    printed = re.search(r"^---$(.*?)^\.\.\.$", result.output, re.DOTALL | re.MULTILINE)[1]
    assert yaml.load(printed, yaml.BaseLoader)["all"]["hosts"]["compute-01"]["slurm_node_options"]["Weight"] == "10"
    (tmp_path / "pasted.yml").write_text(printed)
    pasted = playbook("-i", tmp_path / "pasted.yml")
    assert pasted.code == 0 and "Because" not in pasted.output

    job.end()
    sacct = f"sacct --noheader --parsable2 --allocations --jobs={job.id},{pending} --format=State,NodeList"
    eventually(lambda: slurm.sh(sacct).split() == ["COMPLETED|compute-02", "COMPLETED|compute-01"])
    slurm.sh(f"test -s /run/prolog-{pending}", "compute-01")


@pytest.mark.slow
def test_one_that_fails_gives_the_files_back(by_hand, playbook, slurm):
    job = slurm.start_job("--nodelist=compute-02 --gres=gpu:1 --mem=100")
    files = slurm.slurm_confs()
    bad = {"slurm_extra_files": {"job_submit.lua": "if\n"}, "gpuyard_confirm": True}

    assert "rolled back" in playbook(variables=ASKED | bad).failure

    assert slurm.slurm_confs() == files
    assert slurm.sh("cat /etc/slurm/job_submit.lua") == BESIDE["job_submit.lua"].strip()
    job.end()
