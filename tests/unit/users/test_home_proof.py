import os
import pwd
from types import SimpleNamespace

from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof import home
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof.verdict import PASSED, REMEMBERED, Verdict
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.live import NodeState
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.cluster.playbook.home_proof import with_home

FRESH = "a job ran."


def test_a_node_that_is_proven_anew_does_not_pass_on_its_old_home(tmp_path, monkeypatch):
    islands, tried = ["abc"], []

    def look(places, user, folder):
        tried.append("".join(sorted(places)))
        return {node: frozenset(each) & frozenset(places) for each in islands for node in each if node in places}, {}

    def run(*notes):
        action = SimpleNamespace(call=lambda module, request, task_vars: {"homes": home.prove_home(**request)})
        verdicts = [Verdict(node, PASSED, [note]) for node, note in zip("abc", notes, strict=True)]
        given = {"gpuyard_users": [{"name": pwd.getpwuid(os.getuid()).pw_name, "uid": 2001}]}
        return [each.result for each in with_home(action, verdicts, given, lambda value: value)]

    idle = NodeState(["IDLE"], partitions=["all"], started="today")
    monkeypatch.setattr(home, "_STAMP", tmp_path / "stamp")
    monkeypatch.setattr(home.files, "CONF_DIR", tmp_path)
    monkeypatch.setattr(home, "load", lambda texts: SimpleNamespace(nodes={}, partitions={}, settings={}))
    monkeypatch.setattr(home, "read_folder", lambda folder: {})
    monkeypatch.setattr(home, "read_nodes", lambda: dict.fromkeys("abc", idle))
    monkeypatch.setattr(home, "_has_jobs", lambda node: False)
    monkeypatch.setattr(home, "_look", look)

    assert run(FRESH, FRESH, FRESH) == run(REMEMBERED, REMEMBERED, REMEMBERED) == [PASSED] * 3
    # As after installing c again, without its mount.
    islands[:] = ["ab", "c"]
    assert run(REMEMBERED, REMEMBERED, FRESH) == [PASSED, PASSED, "FAILED"]
    assert tried == ["abc", "ac"]
