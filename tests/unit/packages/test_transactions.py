"""Reading apt's and dnf's plans, and judging them. tests/services has the real programs."""

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host import packages, software
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host.survey import Survey
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.packages import apt, dnf, needs
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.packages.guard import Installed, Slurm, objection
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.packages.manager import Transaction
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.packages.series import SERIES, series_of
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import Outcome, run
from hypothesis import given, settings
from hypothesis import strategies as st

NAMES = st.from_regex(r"[a-z][a-z0-9+.-]{1,50}", fullmatch=True)
VERSIONS = st.from_regex(r"([0-9]:)?[0-9][a-z0-9+.~-]{0,30}", fullmatch=True)
PLANS = st.dictionaries(NAMES, st.tuples(st.sampled_from(["added", "changed", "removed"]), VERSIONS), max_size=6)
SMD = Installed("debian", Slurm("24.11.5", "/usr/sbin/slurmd", "slurm-smd-slurmd", "24.11.5-1"))


def of_kind(plan, kind):
    return {name: version for name, (each, version) in plan.items() if each == kind}


def transaction_of(plan):
    return Transaction(of_kind(plan, "added"), of_kind(plan, "changed"), sorted(of_kind(plan, "removed")))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(PLANS, st.sampled_from(["", ":i386"]))
def test_apts_plan_is_read_whole(plan, architecture):
    lines = {
        "added": "Inst {} ({} Debian:13.8/stable [amd64]) []\n",
        "changed": "Inst {} [0~OLD] ({} Debian:13.8/stable [amd64])\n",
        "removed": "Remv {} [{}] [other:amd64 ]\n",
    }
    text = "".join(lines[kind].format(name + architecture, version) for name, (kind, version) in plan.items())

    assert apt.parse_simulation(Outcome(0, text)) == transaction_of(plan)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(PLANS, st.sampled_from(["  ", "\n        "]))
def test_dnfs_plan_is_read_whole_also_where_its_rows_wrap(plan, gap):
    text = ""
    for kind, title in (("added", "Installing dependencies"), ("changed", "Upgrading"), ("removed", "Removing")):
        rows = [gap.join([name, "x86_64", version, "base", "1.2 M"]) for name, version in of_kind(plan, kind).items()]
        text += f"{title}:\n" + "".join(f" {row}\n" for row in rows)

    assert dnf.parse_simulation(Outcome(1, text, "Operation aborted.\n")) == transaction_of(plan)


def test_a_source_that_answers_with_an_error_is_not_called_dead():
    errors = (
        "E: Failed to fetch http://a.test/debian/dists/old/Release  404  Not Found\n"
        "W: Failed to fetch http://ada:secret@b.test/debian/dists/x/InRelease  Temporary failure resolving 'b.test'\n"
    )

    assert apt.parse_dead_sources(errors) == {"http://b.test/debian": "Temporary failure resolving 'b.test'"}


@pytest.mark.parametrize(("series", "family"), zip(SERIES, ["debian", "debian", "el", "el"], strict=True))
def test_each_package_of_a_series_is_known_by_its_name(series, family):
    assert {series_of(name, family) for name in SERIES[series].values()} == {series}


@pytest.mark.parametrize(
    ("name", "version", "is_refused"),
    [
        ("slurm-smd-slurmdbd", "24.11.6-1", False),
        ("nvslurm-plugin-pyxis", "0.20.0-1", False),
        ("slurm-smd-slurmdbd", "25.05.1-1", True),
        ("slurm-wlm-nvml-plugin", "24.11.5-4", True),
        ("site-slurm", "1:24.11.5", True),
    ],
)
def test_only_the_installed_series_and_release_may_be_added(name, version, is_refused):
    assert (objection(Transaction(added={name: version}), SMD) is not None) == is_refused


@pytest.mark.parametrize(("owner", "offered"), [("installed", ["package"]), ("", [])])
def test_debians_gpu_plugin_is_offered_only_for_debians_slurm(monkeypatch, owner, offered):
    monkeypatch.setattr(software, "system", lambda: ("debian", "debian 13"))
    monkeypatch.setattr(software, "find", lambda name: f"/usr/sbin/{name}")
    monkeypatch.setattr(software, "candidate", lambda _: "24.11.5-4")
    monkeypatch.setattr(software, "run", lambda _: Outcome(0, owner))
    monkeypatch.setattr(software, "_LIBRARY_DIRS", ())

    assert software.autodetect_support("nvml") == offered


def test_a_host_that_has_everything_starts_no_program(monkeypatch):
    monkeypatch.setattr(software, "find", lambda name: f"/usr/sbin/{name}")
    monkeypatch.setattr(software, "has_unit", lambda _: True)
    monkeypatch.setattr(software, "has_pam_slurm_adopt", lambda: True)
    monkeypatch.delattr("subprocess.Popen")
    survey = Survey("n1", applied="inputs")
    wanted = {"groups": ["controller", "compute", "login", "database"], "named": {}, "features": ["clock", "ssh_guard"]}

    assert packages.with_packages(survey, wanted) is survey


def test_a_vendors_rdma_stack_is_left_alone(monkeypatch, tmp_path):
    wanted = needs.Wanted("el", [], {}, ["fabric"], {"fabric": {"packages": {"el": ["rdma-core"]}}})
    monkeypatch.setattr(needs, "_VENDOR_RDMA", [tmp_path / "ofed_info"])
    assert needs.Need("fabric", None, ["rdma-core"]) in needs.needs_of(wanted)

    (tmp_path / "ofed_info").touch()

    assert "fabric" not in [need.owner for need in needs.needs_of(wanted)]


def test_a_program_that_gives_no_sign_of_life_is_ended_early():
    assert run(["sleep", "600"], 600, sign_of_life=("Get", 0.1)).stderr == "sleep gave no answer within 0.1 s"
    # Any output matches here, so the first limit passes.
    assert run(["sh", "-c", "sleep 0.3; echo done"], sign_of_life=("", 0.1)).stdout == "done\n"
