import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.ssh_guard import adoption, guard, pam
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features import ssh_guard
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features.feature import Place
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import validated
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.users.test_accounts import ADA, key

SHARED = "account sufficient pam_localuser.so\n-session optional pam_systemd.so\nsession required pam_unix.so\n"
LINES = ["#%PAM-1.0", "", "@include shared", "session include shared", "account include shared", "@include sshd"]
LINES += ["session optional pam_systemd.so", "# session optional pam_systemd.so", "account required pam_nologin.so"]


def guarded(text, groups=("wheel",)):
    return pam.guarded(lambda name: {"sshd": text, "shared": SHARED}[name], "n1", {"root", "ops"}, groups)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(LINES)).map("\n".join))
def test_guarding_is_idempotent_and_can_be_undone_exactly(text):
    once = guarded(text)

    assert guarded(once["sshd"]) == once
    assert pam.unguarded(once["sshd"]) == text
    assert not [line for each in once.values() for line in each.splitlines() if "systemd" in line and line[0] != "#"]


def test_each_exemption_jumps_to_the_sites_first_line():
    text = guarded("#%PAM-1.0\naccount include shared\n", ["domain admins"])["sshd"]
    rules = [line for line in text.splitlines() if not line.startswith("#")]

    assert [rule.partition(" user ")[2] for rule in rules[:3]] == ["= ops", "= root", "ingroup [domain admins]"]
    assert all(f"[success={3 - index} " in rules[index] for index in range(3))
    assert rules[3].startswith("account required pam_slurm_adopt.so nodename=n1 ")
    assert rules[4:] == ["account include shared"]


def test_sshd_gets_its_own_copy_without_pam_systemd():
    written = guarded("session include shared\n")

    assert list(written) == ["gpuyard-sshd-shared", "sshd"]
    assert written["sshd"].endswith("\nsession include gpuyard-sshd-shared\n")
    assert "\nsession optional pam_permit.so\nsession required pam_unix.so" in written["gpuyard-sshd-shared"]


def test_the_sites_own_guard_is_not_doubled():
    with pytest.raises(GpuyardError, match="line of the site's"):
        guarded("account required pam_slurm_adopt.so\n")


def test_jobs_without_an_extern_step_hold_the_guard_back():
    processes = ["slurmstepd: [7.extern]", "slurmstepd: [8.batch]", "slurmstepd: [91.extern]"]

    assert guard.unadoptable(["7", "8", "9"], processes) == ["8", "9"]


@pytest.mark.parametrize("groups", [["compute"], ["compute", "login"], ["controller", "compute"], ["login"]])
def test_only_pure_compute_nodes_are_guarded(groups):
    data = ssh_guard.for_host(validated({"gpuyard_ssh_guard": True}), Place("h", groups, node_names={"h": "n1"}))

    assert data == ({"groups": ["sudo", "wheel"], "node": "n1"} if groups == ["compute"] else None)


@pytest.mark.parametrize(
    ("setting", "user", "on"),
    [
        (None, {"ssh_keys": [key()]}, True),
        (None, {"ssh_keys": key()}, True),
        (None, {"ssh_keys": "# none yet"}, False),
        (None, {"ssh_keys": [key()], "state": "absent"}, False),
        (False, {"ssh_keys": [key()]}, False),
        (True, {"ssh_keys": [key()]}, True),
    ],
)
def test_unset_it_is_on_where_a_user_gets_keys(setting, user, on):
    variables = validated({"gpuyard_ssh_guard": setting, "gpuyard_users": [ADA | user]})

    data = ssh_guard.for_host(variables, Place("h", ["compute"]))

    assert (data is not None) == (ssh_guard.for_slurm(variables, {}) is not None) == on
    assert ("by_default" in (data or {})) == (on and setting is None)


@pytest.fixture
def pam_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(guard, "PAM", tmp_path)
    monkeypatch.setattr(guard, "_require_support", lambda: None)
    return tmp_path


def test_the_default_leaves_a_guard_of_the_sites_alone(pam_folder):
    (pam_folder / "sshd").write_text("account required pam_slurm_adopt.so\n")

    assert guard.begin(guard.Request("n1", by_default=True), check_mode=False) == {}
    with pytest.raises(GpuyardError, match="line of the site's"):
        guard.begin(guard.Request("n1"), check_mode=False)


def test_a_guard_that_only_the_admin_has_tried_is_tried_again(pam_folder):
    request = guard.Request("n1")
    proven = pam.guarded(lambda _: "account required pam_unix.so\n", "n1", request.exempt_users, [])["sshd"]
    (pam_folder / "sshd").write_text(proven)
    assert guard.begin(request, check_mode=False) == {}

    (pam_folder / "sshd").write_text(proven.replace(pam.ADOPTS, ""))

    assert guard.begin(request, check_mode=False) == {"unproven": True}
    assert guard.is_guarded()


V1, V2 = "/slurm_n1/uid_64039/job_7", "/system.slice/slurmstepd.scope/job_7"


@pytest.mark.parametrize(
    ("job", "login", "adopted"),
    [
        (f"0::{V2}/step_0/user/task_0", f"0::{V2}/step_extern/user/task_special", True),
        (f"0::{V2}/step_0/user/task_0", f"0::{V2}1/step_extern/user/task_special", False),
        (f"0::{V2}/step_0/user/task_0", "0::/user.slice/user-64039.slice/session-4.scope", False),
        (f"5:devices:{V1}/step_0\n0::/slurmd.service", f"5:devices:{V1}/step_extern\n0::/ssh.service", True),
        (f"6:freezer:{V1}/step_0\n5:devices:{V1}/step_0", f"6:freezer:{V1}/step_extern\n5:devices:/user.slice", False),
        ("0::/slurmd.service", "0::/slurmd.service", False),
        (f"0::{V2}/step_0", "", False),
    ],
)
def test_a_login_is_adopted_only_inside_the_fence_of_that_job(job, login, adopted):
    assert adoption.is_adopted(job, login) == adopted
