"""What each kind of change needs of each release, from the variables to the host plans."""

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.control.transition import (
    KEEP,
    RECONFIGURE,
    STOP_FIRST,
)
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host import delivery
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.config import load
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.release import parse_release
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.needs import Files, Level, needs_of

from tests.unit.cluster.machines import A100, RTX
from tests.unit.cluster.site import running

NOTHING, R, RESTART, ALL = Level
BASE = {
    "slurm.conf": """SelectType=select/cons_tres
SelectTypeParameters=CR_Core
ProctrackType=proctrack/cgroup
GresTypes=gpu
KillWait=30
NodeName=n1 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2 Gres=gpu:a:2 RealMemory=1000
NodeName=n2 Weight=1
PartitionName=p Nodes=n1 MaxTime=10
""",
    "gres.conf": "NodeName=n1 Name=gpu Type=a File=/dev/nvidia[0-1] Cores=0-3\n",
    "cgroup.conf": "ConstrainCores=yes\n",
    "prolog.sh": "#!/bin/sh\ntrue\n",
}
# The edits; the need up to 23.02, up to 24.05 and from 24.11; and the nodes that must be idle.
TABLE = {
    "script": ({"true": "false"}, (NOTHING, NOTHING, NOTHING), []),
    "partition": ({"MaxTime=10": "MaxTime=20"}, (R, R, R), []),
    "key": ({"KillWait=30": "KillWait=31"}, (R, R, R), []),
    "cgroup.conf": ({"Cores=yes": "Cores=no"}, (R, R, R), []),
    "memory": ({"Memory=1000": "Memory=900"}, (R, R, R), []),
    "node added": ({"NodeName=n2": "NodeName=n[2-3]"}, (ALL, ALL, R), []),
    "node removed": ({"NodeName=n2 Weight=1\n": ""}, (ALL, ALL, R), ["n2"]),
    "layout": ({"PerSocket=4": "PerSocket=8"}, (ALL, ALL, RESTART), ["n1"]),
    "CPU count": ({"PerCore=2": "PerCore=2 CPUs=8"}, (ALL, ALL, RESTART), ["n1"]),
    "GresTypes": ({"Types=gpu": "Types=gpu,shard"}, (ALL, R, R), []),
    "SelectTypeParameters": ({"CR_Core": "CR_Core_Memory"}, (ALL, R, R), []),
    "ProctrackType": ({"proctrack/cgroup": "proctrack/pgid"}, (ALL, R, R), []),
    "PrologSlurmctld": ({"KillWait=30": "KillWait=30\nPrologSlurmctld=/p"}, (ALL, R, R), []),
    "EpilogSlurmctld": ({"KillWait=30": "KillWait=30\nEpilogSlurmctld=/e"}, (ALL, R, R), []),
    "gres Type": ({"Type=a": "Type=b", "gpu:a": "gpu:b"}, (RESTART, RESTART, RESTART), ["n1"]),
    "gres Cores": ({"Cores=0-3": "Cores=4-7"}, (RESTART, RESTART, RESTART), []),
    "number of files": ({"[0-1]": "[0-2]", "a:2": "a:3"}, (RESTART, RESTART, RESTART), ["n1"]),
    "host_plan of files": ({"[0-1]": "[1,0]"}, (RESTART, RESTART, RESTART), ["n1"]),
    "address": ({"Weight=1": "Weight=1 NodeAddr=10.0.0.2"}, (ALL, ALL, ALL), []),
    "port": ({"KillWait=30": "KillWait=30\nSlurmdPort=7000"}, (ALL, ALL, ALL), []),
    "AuthType": ({"KillWait=30": "KillWait=30\nAuthType=auth/slurm"}, (ALL, ALL, ALL), []),
}
COLUMNS = {"22.05": 0, "23.02": 0, "23.11": 1, "24.05": 1, "24.11": 2, "26.05": 2}


def edited(edits):
    texts = dict(BASE)
    for old, new in edits.items():
        texts = {name: text.replace(old, new) for name, text in texts.items()}
    return Files(texts, load(texts))


@pytest.mark.parametrize("row", TABLE)
def test_a_change_gets_the_least_that_it_needs(row):
    edits, levels, idle = TABLE[row]
    found = {version: needs_of(edited({}), edited(edits), parse_release(version)) for version in COLUMNS}

    assert {version: (needs.level, list(needs.idle)) for version, needs in found.items()} == {
        version: (levels[column], idle) for version, column in COLUMNS.items()
    }


def test_another_select_type_loses_jobs_unless_it_follows_cons_res():
    release = parse_release("22.05")

    assert needs_of(edited({"cons_tres": "linear"}), edited({}), release).bound_keys == {"selecttype"}
    assert not needs_of(edited({"cons_tres": "cons_res"}), edited({}), release).can_cost_jobs


def test_a_changed_script_touches_no_daemon():
    site = running(variables={"slurm_extra_files": {"prolog": "#!/bin/sh\n"}}, n1=A100)

    site.run(slurm_extra_files={"prolog": "#!/bin/sh\ntrue\n"})

    assert (site.steps[0].transition.slurmctld, site.restarted) == (KEEP, [])
    assert site["n1"].conf("prolog") == "#!/bin/sh\ntrue\n"


def test_a_file_that_is_no_longer_wanted_is_removed():
    site = running(variables={"slurm_extra_files": {"motd": "hello"}}, n1=A100).run(slurm_extra_files={})

    assert site["n1"].conf("motd") == site["head"].conf("motd") == ""


def test_a_partition_edit_under_a_job_only_reconfigures():
    site = running(n1=A100)
    site.submit("n1")

    site.run(slurm_partitions=[{"name": "gpu", "max_time": "1:00:00"}])

    assert ([step.transition.slurmctld for step in site.steps], site.restarted) == ([RECONFIGURE], [])


@pytest.mark.parametrize(
    ("version", "slurmctld", "old", "new"),
    [
        ("22.05.8", STOP_FIRST, delivery.BEFORE, delivery.AFTER),
        ("24.11.5", RECONFIGURE, delivery.RELOAD, delivery.AFTER),
    ],
)
def test_a_node_is_added_in_the_order_that_the_release_needs(version, slurmctld, old, new):
    site = running(version, n1=A100)
    site.submit("n1")
    site.add("n2", RTX)

    [step] = site.run().steps

    assert (step.transition.slurmctld, step.host_plans["n1"].slurmd, step.host_plans["n2"].slurmd) == (
        slurmctld,
        old,
        new,
    )
    assert step.host_plans["n2"].gpus == 2


@pytest.mark.parametrize(
    ("extra", "nodes", "refused"),
    [
        ({"SlurmdPort": 7000}, ["n1"], True),
        ({"SlurmdPort": 7000}, [], False),
        ({"StateSaveLocation": "/srv/state"}, [], True),
    ],
)
def test_a_key_that_jobs_are_bound_to_waits_for_them(extra, nodes, refused):
    site = running(n1=A100)
    site.submit(*nodes)

    if refused:
        with pytest.raises(GpuyardError, match=f"A change of {next(iter(extra))} would lose job 1"):
            site.run(slurm_conf_extra=extra)
    else:
        assert site.run(slurm_conf_extra=extra).restarted == ["n1"]
