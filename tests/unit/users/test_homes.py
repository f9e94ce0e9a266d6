import os
import subprocess

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.proof import home
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.users import homes
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.users.plan import Account
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

PASSED = ("passed", "")


def test_a_home_is_made_once_and_for_its_owner_alone(tmp_path):
    ada = {"ada": Account(os.getuid(), os.getgid(), str(tmp_path / "ada"))}

    assert homes.make(ada, check_mode=True)[0] and not list(tmp_path.iterdir())
    assert homes.make(ada, check_mode=False) == ([str(tmp_path / "ada")], [], [])
    assert homes.make(ada, check_mode=False) == ([], [], [])
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [("ada", 0o700)]


def test_no_home_is_made_below_a_mount_that_is_missing(tmp_path, monkeypatch):
    monkeypatch.setattr(homes.files, "read_text", lambda path: f"filer:/home {tmp_path} nfs defaults 0 0\n")

    with pytest.raises(GpuyardError, match="is not mounted"):
        homes.make({"ada": Account(2001, 2001, f"{tmp_path}/ada")}, False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("islands", "witness", "passing"),
    [
        (["abc"], None, "abc"),
        (["a", "bc"], None, "bc"),
        (["a", "b"], None, ""),
        (["ab", "cd"], None, ""),
        (["ab", "cde"], "a", "ab"),
        (["a", "bc"], "a", ""),
    ],
)
def test_only_nodes_with_the_shared_home_pass(islands, witness, passing):
    seen = {node: frozenset(island) for island in islands for node in island}

    results = home.judge(seen, witness, "ada", "/home/ada", PASSED)

    assert {node for node, result in results.items() if result == PASSED} == set(passing)
    assert all("/home/ada is not shared" in results[node][1] for node in seen.keys() - set(passing))


def test_one_node_alone_proves_nothing():
    assert home.judge({"a": frozenset("a")}, None, "ada", "/home/ada", PASSED) == {}


def test_the_job_reads_the_others_files_and_leaves_none(tmp_path):
    (tmp_path / "p.b").write_text("b\n")

    done = subprocess.run(["sh", "-c", home.SCRIPT, "sh", tmp_path / "p", "a"], input=b"\n", capture_output=True)

    assert done.stdout == b"gpuyard-home\ngpuyard-home a b\n"
    assert [path.name for path in tmp_path.iterdir()] == ["p.b"]
