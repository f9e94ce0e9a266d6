import subprocess

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.users import keys, leavers, messages
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.users.plan import Account, Group, Host, plan_for
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.users.test_accounts import ADA, HERE, desired, kept, key

OLD, NEW = f"{key()} ada@laptop", f"{key(b'b')} eve@home"
GONE = ADA | {"state": "absent"}


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa"])
def test_a_key_is_named_as_ssh_keygen_names_it(tmp_path, kind):
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", "", "-C", "my  laptop", "-f", tmp_path / "k"], check=True)
    fingerprint = subprocess.check_output(["ssh-keygen", "-l", "-f", tmp_path / "k.pub"], text=True).split()[1]
    line = 'command="echo a b",no-pty ' + (tmp_path / "k.pub").read_text().strip()

    assert messages.key_name(line) == f'"my  laptop" ({fingerprint})'


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.sampled_from(["", "ssh-rsa AAAA", f"{key()} "]), st.text())
def test_any_line_gets_a_short_printable_name(start, rest):
    name = messages.key_name(start + rest)

    assert name.isprintable() and 0 < len(name) < 140


def test_a_replaced_key_is_named_and_shown_and_needs_no_yes():
    plan = plan_for(desired(ADA | {"ssh_keys": [NEW]}), Host(HERE, {}, kept(keys=[OLD])))

    assert messages.steps(plan, {"ada": [OLD]}) == [
        f"change the user ada: add the key {messages.key_name(NEW)}, remove the key {messages.key_name(OLD)}."
    ]
    assert [(each["before"], each["after"]) for each in keys.diff({"ada": [OLD]}, plan.keys)] == [
        (f"{OLD}\n", f"{NEW}\n")
    ]
    assert messages.removals(plan) == messages.steps(plan, {"ada": [NEW]}) == keys.diff({"ada": [NEW]}, plan.keys) == []


def test_a_key_that_was_added_by_hand_or_loses_its_options_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(keys, "KEYS", tmp_path)
    (tmp_path / "ada").write_text(f'# Managed by gpuyard.\nfrom="10.0.0.1" {OLD}\n\n{NEW}\n')

    (step,) = messages.steps(
        plan_for(desired(ADA | {"ssh_keys": [OLD]}), Host(HERE, {}, kept(keys=[OLD]))), keys.read()
    )

    assert step.endswith(
        f"change the options of the key {messages.key_name(OLD)}, remove the key {messages.key_name(NEW)}."
    )


def test_groups_shells_and_new_users_are_named():
    host = Host(
        {"ada": Account(2001, 2001, expired=True)}, {"old": Group(7, ["ada"])}, kept(groups=["old"], locked=True)
    )
    ben = {"name": "ben", "uid": 2002, "ssh_keys": [NEW]}

    plan = plan_for(desired(ADA | {"groups": ["lab"], "shell": "/bin/sh"}, ben, groups={"lab": 3000}), host)

    assert messages.steps(plan, {}) == [
        "add the group lab (gid 3000).",
        f"add the user ben: uid 2002, shell /bin/bash, add the key {messages.key_name(NEW)}.",
        "change the user ada: shell /bin/sh (was /bin/bash), open the expired account again, join the group lab, "
        "leave the group old.",
    ]


def test_500_new_users_take_one_line_and_do_not_hide_a_changed_key():
    many = [{"name": f"u{number}", "uid": 5000 + number, "ssh_keys": [OLD]} for number in range(500)]

    new, changed = messages.steps(plan_for(desired(*many, ADA | {"ssh_keys": [NEW]}), Host(HERE, {}, kept())), {})

    assert "u9 and 490 more" in new and len(new) < 150 and "eve@home" in changed


@pytest.mark.parametrize(("declared", "local"), [([], True), ([GONE], True), ([GONE], False)])
def test_a_leaver_is_a_removal_once(declared, local):
    first = plan_for(
        desired(*declared), Host({"ada": Account(2001, 2001, local=local)}, {}, kept(keys=[OLD]) if local else {})
    )
    second = plan_for(
        desired(*declared), Host({"ada": Account(2001, 2001, local=local, expired=local)}, {}, first.record)
    )

    assert messages.leavers_in(["turn off alerts.", *messages.removals(first)]) == {"ada"}
    assert ("expire the account" in str(messages.steps(first, {}))) == local
    assert messages.removals(second) == messages.steps(second, {}) == []


@pytest.mark.parametrize("record", [{}, kept()])
def test_a_leaver_whom_the_admin_locked_out_first_is_a_removal_once_too(record):
    users = {"ada": Account(2001, 2001, expired=True)}
    first = plan_for(desired(GONE), Host(users, {}, record))
    second = plan_for(desired(GONE), Host(users, {}, first.record))

    assert (first.leavers, second.leavers, first.commands) == (["ada"], [], [])


def test_dropping_an_account_that_was_there_before_needs_a_yes_only_for_what_it_loses():
    def removals(**given):
        return messages.removals(plan_for(desired(), Host(HERE, {}, kept(made=False, **given))))

    assert removals() == messages.removals(plan_for(desired(GONE), Host())) == []
    assert "that gpuyard gave to ada" in removals(keys=[OLD])[0]
    assert messages.leavers_in(removals(keys=[OLD])) == set()


def test_a_job_that_the_leaver_holds_may_still_start():
    rows = [("1", "RUNNING", "9", "None"), ("2", "PENDING", "0", "JobHeldAdmin"), ("3", "PENDING", "0", "JobHeldUser")]
    jobs = [leavers.Job(job, "ben", *rest) for job, *rest in rows]

    assert "Still running: job 1. Held: job 2. Submitted just now, and not held: job 3." in leavers.format_jobs(
        "ben", jobs
    )
    assert leavers.format_jobs("ada", jobs) == ""
