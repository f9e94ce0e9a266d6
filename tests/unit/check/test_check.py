import sys
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.folder import read_folder
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.release import NEWEST, RELEASES, Release
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.check import check
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.check.known_keys import KEYS
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.check.cases import CASES
from tests.unit.check.refusals import REFUSALS
from tests.unit.check.topologies import TOPOLOGIES

SITE = read_folder(Path(__file__).parent / "site")


def edited(file, old, new):
    assert old in SITE[file]
    return {**SITE, file: SITE[file].replace(old, new)}


def places(files, release=NEWEST):
    return [(finding.severity, finding.file, finding.line) for finding in check(files, release)]


@pytest.mark.parametrize("case", [*CASES, *REFUSALS, *TOPOLOGIES], ids=lambda case: case.name)
def test_each_case_is_judged_by_release(case):
    for release in filter(case.concerns, RELEASES):
        findings = check(case.files(), release)
        errors, warnings = (
            "\n".join(str(finding) for finding in findings if finding.severity == severity)
            for severity in ("error", "warning")
        )
        applies = case.holds_for(release)

        assert bool(errors) == bool(applies and case.error), (release, errors)
        if applies:
            assert case.error in errors, release
            assert case.warning in warnings, release


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_a_good_site_has_no_findings(release):
    assert check(SITE, release) == []


def test_a_finding_says_where_what_and_how_to_fix_it():
    (finding,) = check(edited("gres.conf", "Cores=32-63", "Cores=48-63"), Release(24, 11))

    assert str(finding) == (
        "gres.conf:2: error: Cores=48-63 is only part of a socket of 32 cores. "
        "slurmctld sets the node invalid and drains it. 2 nodes: dgx[1-2].\n"
        "  Fix: Write Cores=32-63, or whichever socket the GPU is on; or leave Cores out."
    )


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("cgroup.conf", "Devices=yes", "Devices=no", ("warning", "cgroup.conf", 2)),
        ("slurm.conf", ",task/cgroup", "", ("error", "slurm.conf", 14)),
        (
            "slurm.conf",
            "ReturnToService=2",
            "ReturnToService=2\nJobAcctGatherParams=OverMemoryKill",
            ("error", "slurm.conf", 12),
        ),
        (
            "slurm.conf",
            "ReturnToService=2",
            "SlurmctldParameters=enable_configless\nReturnToService=2",
            ("warning", "slurm.conf", 32),
        ),
        ("cgroup.conf", "ConstrainCores=yes", "CgroupPlugin=disabled", ("error", "cgroup.conf", 1)),
        ("cgroup.conf", "ConstrainCores=yes", "CgroupPlugin=cgroup/v1", ("warning", "cgroup.conf", 1)),
        ("nodes.conf", "NodeAddr", "NodeAdr", ("error", "nodes.conf", 2)),
        ("gres.conf", "dgx[1-2]", "dgx[1-3]", ("warning", "gres.conf", 1)),
        ("gres.conf", "dgx[1-2]", "dgx1", ("error", "nodes.conf", 3)),
        ("gres.conf", "amd_gpu_env", "amd_gpu_env,env_uuid", ("warning", "gres.conf", 3)),
    ],
)
def test_one_slip_gives_one_finding_at_its_line(file, old, new, expected):
    assert places(edited(file, old, new)) == [expected]


def test_typed_accounting_needs_the_untyped_too():
    findings = check(edited("slurm.conf", "TRES=gres/gpu,", "TRES="), NEWEST)

    assert "jobs that name no GPU type" in findings[0].message


def test_a_missing_include_does_not_make_every_node_unknown():
    assert places(edited("slurm.conf", "nodes.conf", "node.conf")) == [("error", "slurm.conf", 31)]


@pytest.mark.parametrize("name", ["slurm.conf", "gres.conf", "cgroup.conf"])
def test_an_absent_file_is_a_warning(name):
    assert places({other: text for other, text in SITE.items() if other != name}) == [("warning", name, None)]


def test_gres_conf_is_checked_without_slurm_conf():
    assert ("error", "gres.conf", 2) in places({"gres.conf": "Name=gpu File=/dev/nvidia0\n" * 2})


@pytest.mark.parametrize(("last", "worst"), [(3, "warning"), (2, "error")])
def test_one_nodes_own_gres_conf_need_only_fit_some_node(last, worst):
    files = {**SITE, "gres.conf": f"Name=gpu Type=a100 File=/dev/nvidia[0-{last}]"}

    assert min(severity for severity, _, _ in places(files)) == worst


def test_a_file_of_another_kind_is_given_up_on():
    findings = check({"slurm.conf": "".join(f"x{number}=1\n" for number in range(5000))}, NEWEST)

    assert (findings[-1].line, "Over 500" in findings[-1].message) == (501, True)


def cluster(size):
    """Every node has lines of its own, and the same fault."""
    line = "NodeName=dgx{0} Name=gpu Type=a100 File=/dev/nvidia{1} Cores=0-{2}\n"
    return {
        **SITE,
        "nodes.conf": SITE["nodes.conf"].replace("dgx[1-2] Gres=gpu:a100:4", f"dgx[1-{size}] Gres=gpu:a100:8"),
        "gres.conf": SITE["gres.conf"].splitlines(keepends=True)[2]
        + "".join(line.format(node + 1, gpu, 15 if gpu == 7 else 31) for node in range(size) for gpu in range(8)),
    }


def test_one_fault_on_many_nodes_is_one_finding():
    (finding,) = check(cluster(100), NEWEST)

    assert finding.line == 9
    assert "100 nodes: dgx[1-100]. Also on lines 17, 25," in finding.message


def test_work_grows_in_step_with_the_cluster():
    def calls(files):
        events = []
        sys.setprofile(lambda frame, event, argument: events.append(None))
        try:
            check(files, NEWEST)
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(cluster(1000)) < 10.5 * calls(cluster(100))


NAMES = sorted({key.name for section in KEYS.values() for key in section.values()})
VALUES = st.one_of(
    st.sampled_from(['""', "0", "1", "gpu", "shard", "dgx1", "DEFAULT", "ALL", "-1", "9" * 5000, "0" * 5000, "²"]),
    st.text('01-,:[]()/g\\"%c', min_size=1, max_size=8),
)
FIRST = st.sampled_from(["NodeName=dgx1", "NodeName=new", "Name=gpu", "Name=shard", "PartitionName=p", "Include", ""])


@given(st.sampled_from(sorted(SITE)), FIRST, st.lists(st.tuples(st.sampled_from(NAMES), VALUES), max_size=40))
def test_no_content_makes_the_checker_fail_or_point_outside_a_file(file, first, pairs):
    files = {**SITE, file: SITE[file] + "".join(f"{first} {key}={value}\n" for key, value in pairs)}

    for finding in check(files, NEWEST):
        assert (finding.line or 0) <= files[finding.file].count("\n")
        assert finding.message.isprintable()
        assert finding.fix


@pytest.mark.parametrize(("release", "refused"), [(Release(22, 5), True), (Release(23, 2), False)])
def test_shards_anywhere_break_mig_instances_before_23_02(release, refused):
    files = {
        "slurm.conf": "GresTypes=gpu,shard\nNodeName=n1 Gres=gpu:1\n",
        "gres.conf": "Name=gpu MultipleFiles=/dev/nvidia0,/dev/nvidia-caps/nvidia-cap21\n",
    }

    assert any("each file of a MultipleFiles GPU" in finding.message for finding in check(files, release)) == refused
