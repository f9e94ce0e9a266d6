"""The summary's words, the table's size, and the message of a full disk."""

import errno
import os
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host import files
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof.table import proof_table
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof.verdict import FAILED, PASSED, Verdict
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.ansible_module import error_message
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.hostlist import compress
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook import ending, journal
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.journal import Entry
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.messages import (
    merged,
    named_in,
    subjects_of,
)
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.summary import Outcome, Summary
from hypothesis import given
from hypothesis import strategies as st

HOSTS = ["n1", "n2", "n3"]
KEY, FILES, RESTART = "n[1-2]: replace ada's key", "Bring the files up to date on n[1-3].", "Restart slurmd on n2."
BEGUN = [Entry(step="_control lock", called=True), Entry(step="_control revive", called=True)]


def summary(**known):
    usual = {"names": {name: name for name in HOSTS}, "hosts": HOSTS, "needed": True, "prepare": HOSTS[:2]}
    return Summary(Outcome(**usual | {"steps": [KEY, FILES, RESTART]} | known)).text()


def test_a_host_that_failed_in_its_roles_has_none_of_its_steps_done():
    entries = [BEGUN[0], Entry(step="_control revive", gone=["n2"]), Entry(step="_report", gone=["n2"])]

    assert summary(entries=entries, remaining=["n1", "n3"], table="TABLE").splitlines() == [
        "Summary: the run FAILED.",
        "Changed:",
        f"  {KEY} (Not finished on n2.)",
        f"  {FILES} (Not finished on n2.)",
        "Left undone:",
        "  n2: failed, and took no part in the rest of the run.",
        f"  Not finished: {RESTART}",
        "Proof:",
        "TABLE",
    ]


def test_a_deferred_node_has_its_roles_done_but_not_slurms_steps():
    entries = [*BEGUN, Entry(step="_report", outcome="failed")]

    done, left = summary(entries=entries, unfinished=["n2 was still busy."], table="TABLE").split("Left undone:")

    assert f"  {KEY}\n" in done and RESTART not in done
    assert "n2 was still busy." in left and RESTART in left and "failed, and" not in left


def test_a_run_that_stops_after_the_roles_reports_only_those():
    entries = [*BEGUN, Entry(step="_control begin", outcome="failed"), Entry(step="_control unlock", gone=HOSTS)]
    steps = [KEY, "Set up enroot on n1.", "Turn on ssh_guard on n1.", FILES, RESTART]

    done, left = summary(entries=entries, steps=steps, because=["MaxTime changes"]).split("Left undone:")

    assert "before any of Slurm's files was replaced" in done and KEY in done and "enroot" in done
    assert "ssh_guard" in left and "MaxTime changes" in left
    assert FILES in left and RESTART in left and "failed, and" not in left


def test_a_rollback_that_did_not_work_is_not_called_one():
    assert "NOT rolled back" in summary(entries=BEGUN, rolled_back=False)
    assert "Earlier rounds of this run stand" in summary(entries=BEGUN, rolled_back=True, unfinished=[])


def test_the_warnings_of_registered_modules_are_merged_and_a_later_play_starts_afresh():
    task_vars = {
        "groups": {"slurm_compute": HOSTS},
        "hostvars": {name: {"_gpuyard_users": {"warnings": ["a key is weak."]}} for name in HOSTS},
        "ansible_play_hosts_all": HOSTS,
        "ansible_play_hosts": HOSTS,
        "_gpuyard_plan": {"prepare": HOSTS},
    }
    journal.add(Entry(step="_plan preview", warnings=["n4 leaves."]))

    first, second = (ending.summary_of(task_vars, False).text() for _ in range(2))

    assert "Warnings:\n  n4 leaves.\n  n[1-3]: a key is weak.\n" in first and "Warnings" not in second


@given(st.sets(st.from_regex(r"[a-c]([a-c.-]{0,3}[a-c])?[0-9]{0,3}", fullmatch=True), min_size=1, max_size=20))
def test_the_hosts_of_a_merged_message_can_be_read_back(hosts):
    names = {name: name for name in {*hosts, "other"}}

    (line,) = merged((host, f"{host}: ask other.") for host in hosts)

    assert line == f"{compress(hosts)}: ask other."
    assert subjects_of(line, names) == hosts and named_in(line, names) == set(names)


def test_200_nodes_that_differ_and_pass_take_one_row():
    verdicts = [Verdict(f"n{number}", PASSED, ["sound."], hardware=f"{number} GPUs") for number in range(200)]
    verdicts += [Verdict("odd", PASSED, ["sound.", "Its fan is loud."]), Verdict("bad", FAILED, ["no."], "8 x h100")]

    _, passed, odd, bad, _ = proof_table(verdicts).splitlines()

    assert passed.startswith("n[0-199]  various") and odd.endswith("Its fan is loud.") and "8 x h100" in bad


def test_a_full_disk_names_the_file():
    with pytest.raises(OSError) as caught:
        Path("/dev/full").write_text("x")

    assert error_message(caught.value).startswith("Could not write /dev/full: No space left on device.")


def test_a_full_disk_names_the_file_and_not_its_draft(tmp_path, monkeypatch):
    def full(handle):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError) as caught:
        files.write(tmp_path / "cluster.json", "{}")

    assert f"Could not write {tmp_path}/cluster.json: " in error_message(caught.value)
