"""The checker reports an error exactly when real Slurm fails to bring the node into service."""

import re

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import hostlist
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.config import load
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.release import Release
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.check import check
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.check.known_keys import KEYS

from tests.unit.check.cases import CASES, Case
from tests.unit.check.refusals import REFUSALS
from tests.unit.check.topologies import TOPOLOGIES


def files_of(case, release):
    files = case.files()
    if release >= Release(24, 5) and "cgroup" not in files["slurm.conf"]:
        files["cgroup.conf"] += "CgroupPlugin=disabled\n"
    return files


def errors_in(files, release):
    return [str(finding) for finding in check(files, release) if finding.severity == "error"]


@pytest.mark.parametrize("case", [case for case in CASES if not case.not_run], ids=lambda case: case.name)
def test_errors_agree_with_the_daemons(slurm_box, case):
    files = files_of(case, slurm_box.release)
    errors = errors_in(files, slurm_box.release)

    state, log = slurm_box.register(files, "n1")

    assert (state == "IDLE") == (not errors or case.silent), "\n".join([f"state: {state}", *errors, log])


@pytest.mark.parametrize(
    "case", [case for case in (*REFUSALS, *TOPOLOGIES) if not case.not_run], ids=lambda case: case.name
)
def test_slurmctld_stops_where_the_checker_says_and_for_that_reason(slurm_box, case):
    if not case.concerns(slurm_box.release):
        pytest.skip(f"The case is about other releases than {slurm_box.release}.")
    files = files_of(case, slurm_box.release)
    errors = errors_in(files, slurm_box.release)

    accepted, log = slurm_box.controller_accepts(files)

    assert accepted == (not errors or case.silent), "\n".join([*errors, log])
    assert accepted or case.says in log, log


@pytest.mark.parametrize(
    "case",
    [case for case in TOPOLOGIES if re.search(r"(tree|block): (plain|node left out)", case.name)],
    ids=lambda case: case.name,
)
def test_a_node_takes_jobs_unless_the_checker_finds_it_left_out_of_the_topology(slurm_box, case):
    if not case.concerns(slurm_box.release):
        pytest.skip(f"The case is about other releases than {slurm_box.release}.")
    files = files_of(case, slurm_box.release)

    state, log = slurm_box.register(files, "n1")
    code, said = slurm_box.run("sbatch", "--test-only", "--nodelist=n1", "--wrap=true")

    assert state == "IDLE", log
    assert (code == 0) == (not errors_in(files, slurm_box.release)), said


@pytest.mark.parametrize(
    ("section", "file", "line"),
    [
        ("slurm.conf", "slurm.conf", "{key}=1"),
        ("nodename", "slurm.conf", "NodeName=x{number} {key}=1"),
        ("partitionname", "slurm.conf", "PartitionName=x{number} {key}=1"),
        ("cgroup.conf", "cgroup.conf", "{key}=1"),
    ],
    ids=["settings", "nodes", "partitions", "cgroup"],
)
def test_slurm_knows_exactly_the_keys_that_the_checker_does(slurm_box, section, file, line):
    # FrontendName stops the parser on the spot in a build without front ends.
    keys = [key for key in KEYS[section].values() if key.name != "FrontendName"]
    files = Case("plain").files()
    files[file] += "".join(line.format(key=key.name, number=number) + "\n" for number, key in enumerate(keys))

    _, log = slurm_box.controller_accepts(files)

    absent = {key.name for key in keys if not key.since <= slurm_box.release < (key.removed or (99, 0))}
    assert set(re.findall(r"unrecognized key: (\w+)", log)) == absent


def test_slurmd_reads_mig_slices_of_one_card_as_the_parser_does(slurm_box):
    files = files_of(next(case for case in CASES if case.name == "mig"), slurm_box.release)

    code, log = slurm_box.slurmd_gres(files, "n1")

    assert code == 0, log
    listed = [tuple(hostlist.expand(paths)) for paths in re.findall(r"Gres Name=gpu .* File=(\S+)", log)]
    assert listed == [device for line in load(files).gres_of("n1") for device in line.devices]


def test_slurm_finds_the_same_nodes_and_partitions_as_the_parser(slurm_box):
    extra = """
NodeName=DEFAULT RealMemory=900 Feature=old
NodeName=r[1-2]n[08-10],x9 CPUs=4
NodeName=DEFAULT CPUs=6
nodename=g[9-11] Features=new,big \\
    RealMemory=700 # RealMemory=1
NodeSet=fresh Feature=new Nodes=x9
PartitionName=DEFAULT Nodes=r1n[08,10]
PartitionName=inherits
PartitionName=sets Nodes="fresh r2n09"
"""
    files = Case("nodes", extra=extra).files()
    config = load(files)

    accepted, log = slurm_box.controller_accepts(files)
    _, table = slurm_box.run("sinfo", "--Node", "--noheader", "--format=%R %N %m")

    assert accepted, log
    assert sorted(table.splitlines()) == sorted(
        f"{name} {node} {config.nodes[node]['realmemory']}"
        for name, partition in config.partitions.items()
        for node in partition.nodes
    )
