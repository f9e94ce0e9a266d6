"""How site.yml and verify.yml end, with our callback and with Ansible's."""

import pytest

from tests.unit.output.runs import Cluster, run

VERIFY = "gpuyard.cluster.verify"
CHANGE = {"slurm_partitions": [{"name": "gpu", "max_time": "2-00:00:00"}]}
both = pytest.mark.parametrize("callback", [None, "default"], ids=["progress", "default"])


@pytest.fixture
def cluster(tmp_path):
    return Cluster(tmp_path)


@pytest.mark.parametrize("count", [3, pytest.param(200, marks=pytest.mark.slow)])
def test_a_change_is_shown_by_its_phases_and_summed_up(tmp_path, count):
    cluster = Cluster(tmp_path, count)
    cluster.script["* _control settle"]["notes"] = ["Partition gpu stays down."]
    for name in cluster.nodes:
        cluster.script[f"{name} _inspect"]["warnings"] = ["the disk is old."]

    result = cluster.play(variables=CHANGE)

    nodes = f"gpu[0000-{count - 1:04}]"
    assert result.code == 0 and len(result.output.splitlines()) < 25
    assert result.summary.startswith("the run succeeded.\nChanged:\n") and "Left undone" not in result.summary
    assert "Partition gpu stays down." in result.summary and nodes in result.summary
    assert f"Warnings:\n  {nodes}: the disk is old.\n" in result.summary and result.output.count("disk is old") == 1
    assert result.output.endswith(f"Nodes: {count} passed, 0 failed, 0 not checked.\n")


def test_a_check_says_what_would_change_and_shows_its_diff_once(cluster):
    result = cluster.play("--check", "--diff", variables=CHANGE)

    assert result.summary.startswith("the check succeeded. Nothing was changed.\nWould change:\n")
    assert result.code == 0 and result.output.count("+++ after: /etc/slurm/slurm.conf") == 1


@both
def test_a_failed_proof_is_put_down_to_its_own_node(cluster, callback):
    cluster.prove({"gpu0002": "GPU 1 gave a wrong answer."})

    result = cluster.play(name=VERIFY, callback=callback)

    assert result.code == 2 and result.summary.startswith("the run FAILED. No file or setting was changed.")
    assert "Left undone" not in result.summary and "Nodes: 2 passed, 1 failed" in result.summary
    if callback:
        assert result.failed_in_recap == ["gpu0002"]
    else:
        (line,) = [line for line in result.output.splitlines() if "wrong answer" in line]
        assert line.startswith("gpu0002 ")


def test_a_failed_node_outside_the_limit_fails_the_run_and_stops_later_tasks(cluster, tmp_path):
    cluster.prove({"gpu0002": "GPU 1 gave a wrong answer."})
    (tmp_path / "play.yml").write_text(
        "- {hosts: all, gather_facts: false, roles: [gpuyard.cluster.slurm_verify], tasks: [debug: {msg: onwards}]}"
    )

    result = cluster.play("--limit=gpu0000,gpu0001", name=tmp_path / "play.yml")

    assert result.code == 2 and "gpu0002: outside --limit." in result.summary and "onwards" not in result.output


@both
def test_a_refused_run_says_that_nothing_changed(cluster, callback):
    result = cluster.play(variables={"slurm_conf_extra": {"SchedulerTyp": "x"}}, callback=callback)

    assert result.code == 2 and result.summary == "the run FAILED. Nothing was changed.\nProof: it did not run."
    if callback:
        assert result.failed_in_recap == ["head"]
    else:
        assert result.output.count("SchedulerTyp is not a key") == 1
        assert "gpu0000" not in result.output and "Origin" not in result.output


def test_a_lock_that_is_taken_is_the_controllers_error_and_no_step_is_done(cluster):
    cluster.script["* _control lock"] = {"failed": True, "msg": "Another run holds the lock."}

    result = cluster.play(variables=CHANGE)

    assert result.code == 2 and "ERROR: head: Another run holds the lock.\n" in result.output
    assert result.summary.startswith("the run FAILED. Nothing was changed.\nLeft undone:\n  Not begun: ")
    assert "failed, and" not in result.summary


@both
def test_a_rollback_is_said_and_its_steps_are_not_done(cluster, callback):
    cluster.script["* _control activate"] = [{"problem": "slurmctld refused the files: bad."}, {"problem": None}]

    result = cluster.play(variables=CHANGE, callback=callback)

    assert result.code == 2 and result.summary.startswith(
        "the run FAILED. The change of Slurm's files was rolled back."
    )
    assert "Changed:" not in result.summary and "failed, and" not in result.summary
    assert callback or result.output.count("refused the files: bad.") == 1


def test_hosts_that_drop_out_are_named_and_their_steps_are_not_finished(cluster):
    cluster.script["unreachable"] = ["gpu0000"]
    cluster.script["gpu0002 _deliver install"] = {"failed": True, "msg": "It broke."}

    result = cluster.play(variables=CHANGE)

    assert result.code != 0 and result.summary.startswith("the run FAILED.")
    assert "UNREACHABLE: gpu0000: " in result.output and "ERROR: gpu0002: It broke.\n" in result.output
    assert "gpu0000: unreachable." in result.summary and "gpu0002: failed" in result.summary
    assert "(Not finished on gpu0002.)" in result.summary


@both
def test_a_run_that_reaches_no_host_has_a_summary_too(cluster, callback):
    cluster.script["unreachable"] = cluster.nodes

    result = cluster.play("--limit=slurm_compute", callback=callback)

    assert result.code == 4 and result.summary.startswith("the run FAILED. Nothing was changed.")
    assert "gpu[0000-0002]: unreachable.\n  head: outside --limit." in result.summary


def test_an_unreachable_controller_is_named_with_the_cause(cluster):
    cluster.script["unreachable"] = ["head"]

    result = cluster.play()

    assert result.code != 0 and "UNREACHABLE: head: No route to host\n" in result.output
    assert "Nothing was changed.\nLeft undone:\n  head: unreachable.\n" in result.summary


def test_an_empty_inventory_ends_with_the_summary():
    result = run("-i", "localhost,", "site.yml")

    assert result.code == 2 and result.output.count("slurm_compute is empty") == 1
    assert result.summary == "the run FAILED. Nothing was changed.\nProof: it did not run."


def test_verify_looks_for_misspelt_variables_too(cluster):
    result = cluster.play(name=VERIFY, variables={"gpuyard_verfy_user": "ada"})

    (line,) = [line for line in result.output.splitlines() if "gpuyard_verfy_user" in line]
    assert "gpu[0000-0002]: " in line and "gpuyard_verify_user" in line


def test_a_failed_proof_stops_a_play_in_batches_at_its_first(cluster, tmp_path):
    cluster.prove({"gpu0002": "GPU 1 gave a wrong answer."})
    (tmp_path / "play.yml").write_text(
        "- {hosts: slurm_compute, serial: 1, gather_facts: false, roles: [gpuyard.cluster.slurm_verify],"
        " tasks: [debug: {msg: onwards}]}"
    )

    result = cluster.play(name=tmp_path / "play.yml")

    assert result.code == 2 and result.summary.startswith("the run FAILED.") and "onwards" not in result.output
