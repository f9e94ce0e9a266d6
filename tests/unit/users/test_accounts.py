import base64

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.users import accounts, keys
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.users.plan import Account, Group, Host, plan_for
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features import job_limits, ssh_guard, users
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.features.feature import Place
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.variables import validated

NODE = Place("n1", ["compute"])
ADA = {"name": "ada", "uid": 2001}
HERE = {"ada": Account(2001, 2001, "/home/ada")}


def key(fill=b"a"):
    return "ssh-ed25519 " + base64.b64encode(b"\0\0\0\x0bssh-ed25519\0\0\0\x20" + fill * 32).decode()


def desired(*declared, groups=None):
    return users.for_host(validated({"gpuyard_users": list(declared), "gpuyard_groups": groups}), NODE)["desired"]


def kept(**changes):
    return {"ada": {"made": True, "locked": False, "groups": [], "keys": [], **changes}}


def commands(plan):
    assert not plan.faults
    return [" ".join(command) for command in plan.commands]


def test_the_parts_are_off_by_default_and_an_image_gets_no_users():
    assert [part.for_host(validated({}), NODE) for part in (users, job_limits, ssh_guard)] == [None] * 3
    assert [part.for_slurm(validated({}), {}) for part in (job_limits, ssh_guard)] == [None] * 2
    assert users.for_host(validated({"gpuyard_users": [ADA]}), Place("n1", ["compute"], baking=True)) is None


@pytest.mark.parametrize(
    ("declared", "words"),
    [
        ([ADA, {"name": "ben", "uid": 2001}], r"\[1\]: the id 2001 is also that of gpuyard_users\[0\]"),
        ([ADA | {"state": "absent"}, {"name": "ben", "uid": 2001}], "the id 2001 is also"),
        ([ADA, ADA | {"uid": 2002}], "the name ada is also"),
        ([ADA | {"uid": 0}], "found the id 0"),
        ([ADA | {"uid": 65534}], "found the id 65534"),
        ([ADA | {"name": "../x"}], "found the name"),
        ([ADA | {"name": "a,*"}], "found the name"),
        ([ADA | {"groups": ["-r"]}], "no name of a group"),
        ([ADA | {"shell": "bash"}], "Give a full path"),
        ([ADA | {"ssh_keys": [key()[:-8]]}], "key 1 is no whole public key"),
        ([ADA | {"ssh_keys": ["~/.ssh/id.pub"]}], "no whole public key"),
    ],
)
def test_bad_users_are_refused_by_place(declared, words):
    with pytest.raises(GpuyardError, match=words):
        desired(*declared)


def test_a_private_key_is_refused_and_not_shown():
    with pytest.raises(GpuyardError, match="found a private key") as caught:
        desired(ADA | {"ssh_keys": "-----BEGIN PRIVATE KEY-----\nplanted\n"})
    assert "planted" not in str(caught.value)


def test_a_file_of_keys_keeps_its_options_and_commas():
    limited = f'from="10.0.0.1,10.0.0.2",no-pty {key(b"b")} laptop'

    assert desired(ADA | {"ssh_keys": f"# ada\r\n{key()}\r\n\r\n{limited}"})["users"][0]["ssh_keys"] == [key(), limited]


def test_a_new_user_is_made_and_then_nothing_is_left_to_do():
    wanted = desired(ADA | {"groups": ["lab"]}, groups={"lab": "3000"})
    first = plan_for(wanted, Host())
    second = plan_for(wanted, Host(HERE, {"lab": Group(3000, ["ada"]), "ada": Group(2001)}, first.record))

    assert [command[0] for command in first.commands] == ["groupadd", "groupadd", "useradd", "gpasswd"]
    assert "--uid 2001 --gid 2001" in commands(first)[2]
    assert (commands(second), second.record) == ([], first.record)


@pytest.mark.parametrize(
    ("host", "words"),
    [
        (Host({"ada": Account(1000, 1000)}), "ada has the uid 1000 here, not 2001"),
        (Host({"ada": Account(1000, 1000, local=False)}), "ada has the uid 1000 here"),
        (Host({"bob": Account(2001, 100, local=False)}), "the uid 2001 of ada is that of bob"),
        (Host({"ada": Account(2001, 100)}), "has the gid 100 here"),
        (Host({}, {"docker": Group(2001)}), "that of the group docker"),
        (Host({}, {"ada": Group(5)}), "the group ada has the gid 5"),
    ],
)
def test_no_id_changes_or_collides(host, words):
    (fault,) = plan_for(desired(ADA), host).faults

    assert words in fault


@pytest.mark.parametrize("state", ["present", "absent"])
def test_a_user_from_the_directory_is_left_alone(state):
    host = Host({"ada": Account(2001, 100, local=False)})

    plan = plan_for(desired(ADA | {"state": state, "ssh_keys": [key()], "shell": "/bin/sh"}), host)

    assert (commands(plan), plan.accounts, plan.keys) == ([], {}, {})
    assert "the site's directory" in plan.warnings[0]


def test_only_groups_that_gpuyard_gave_are_taken_away():
    host = Host(HERE, {"lab": Group(3000, ["ada"]), "sudo": Group(27, ["ada"])}, kept(groups=["lab"]))

    assert commands(plan_for(desired(ADA), host)) == ["gpasswd --delete ada lab"]
    assert "no group labb" in plan_for(desired(ADA | {"groups": ["labb"]}), host).faults[0]


@pytest.mark.parametrize("declared", [[], [ADA | {"state": "absent"}]])
def test_a_removed_user_is_locked_and_can_come_back(declared):
    gone = plan_for(desired(*declared), Host(HERE, {}, kept(keys=[key()])))
    locked = Host({"ada": Account(2001, 2001, expired=True)}, {}, gone.record)

    assert (commands(gone), gone.accounts) == (["usermod --expiredate 1 ada"], {})
    assert commands(plan_for(desired(*declared), locked)) == []
    assert plan_for(desired(ADA), locked).commands == [["usermod", "--expiredate", "", "ada"]]


def test_what_the_admin_made_or_locked_stays_so():
    assert commands(plan_for(desired(), Host(HERE, {}, kept(made=False)))) == []
    assert commands(plan_for(desired(ADA), Host({"ada": Account(2001, 2001, expired=True)}, {}, kept()))) == []


def test_ansibles_user_is_not_locked_out():
    host = Host(HERE, {}, kept(keys=[key()]), admins=["ada"])

    assert "cannot remove" in plan_for(desired(), host).faults[0]
    assert "lose every key" in plan_for(desired(ADA | {"ssh_keys": [key(b"b")]}), host).faults[0]
    assert not plan_for(desired(ADA | {"ssh_keys": [key() + " renamed", key(b"b")]}), host).faults


@pytest.mark.parametrize(("text", "words"), [('{"format": 2}', "newer gpuyard"), ("{", "damaged")])
def test_a_record_that_cannot_be_read_is_refused(tmp_path, monkeypatch, text, words):
    (tmp_path / "users.json").write_text(text)
    monkeypatch.setattr(accounts, "RECORD", tmp_path / "users.json")

    with pytest.raises(GpuyardError, match=words):
        accounts.read_host(desired(ADA))


def test_sshd_keeps_the_sites_files_and_everyone_elses_settings():
    assert keys.drop_in(["ada", "ben"], ["/site/%u", ".ssh/authorized_keys"]).splitlines()[1:] == [
        "Match User ada,ben",
        "    AuthorizedKeysFile /site/%u .ssh/authorized_keys /etc/ssh/gpuyard-keys/%u",
    ]
    assert "none" not in keys.drop_in(["ada"], ["none"])


def test_memlock_is_not_passed_on_and_the_admins_list_is_respected():
    def needs(**extra):
        return job_limits.for_slurm(validated({"gpuyard_job_limits": True, "slurm_conf_extra": extra}), {})

    assert needs().flags == {"PropagateResourceLimitsExcept": ["MEMLOCK"]}
    assert needs(PropagateResourceLimits="NONE") is None
    with pytest.raises(GpuyardError, match="submitter's MEMLOCK"):
        needs(PropagateResourceLimits="stack,memlock")


@pytest.mark.parametrize("shell", ["/usr/sbin/nologin", "/bin/false"])
def test_ansibles_user_keeps_a_shell(shell):
    assert "no login" in plan_for(desired(ADA | {"shell": shell}), Host(HERE, {}, kept(), ["ada"])).faults[0]
    assert not plan_for(desired(ADA | {"shell": shell}), Host(HERE, {}, kept(), ["root"])).faults


@pytest.mark.parametrize("group", ["sudo", "wheel"])
def test_ansibles_user_keeps_sudo(group):
    groups = {group: Group(27, ["ada"]), "lab": Group(3000, ["ada"])}
    host = Host(HERE, groups, kept(groups=[group, "lab"]), ["ada"])

    assert f"the group {group}" in plan_for(desired(ADA), host).faults[0]
    assert commands(plan_for(desired(ADA | {"groups": [group]}), host)) == ["gpasswd --delete ada lab"]


def test_groups_alone_close_no_account_and_take_no_key(tmp_path, monkeypatch):
    record = kept(keys=[key()], groups=["lab"])
    (tmp_path / "ada").write_text(key())
    monkeypatch.setattr(keys, "KEYS", tmp_path)
    monkeypatch.setattr(keys.shutil, "which", lambda name: None)
    monkeypatch.setattr(accounts, "read_host", lambda desired: Host(HERE, {"lab": Group(3000, ["ada"])}, record))
    wanted = users.for_host(validated({"gpuyard_groups": {"lab": 3000, "new": 3001}}), NODE)["desired"]

    assert accounts.apply(wanted, check_mode=True)["done"] == ["groupadd --gid 3001 new"]
    assert plan_for(wanted, accounts.read_host(wanted)).record == record
