"""The callback `progress` on an admin's own plays."""

import json
import sys

import pytest

from tests.unit.output.runs import run, start


@pytest.fixture
def play(tmp_path):
    def arguments(tasks, count=3):
        (tmp_path / "play.yml").write_text(json.dumps([{"hosts": "all", "gather_facts": False, "tasks": tasks}]))
        hosts = "".join(f"n{number}," for number in range(1, count + 1))
        return "-i", hosts, "-c", "local", "-e", f"ansible_python_interpreter={sys.executable}", tmp_path / "play.yml"

    return arguments


def test_equal_messages_and_errors_of_200_hosts_share_a_line(play):
    tasks = [
        {"debug": {"msg": "hello"}},
        {"name": "Look", "fail": {"msg": "no disk"}, "when": "inventory_hostname | length < 4"},
    ]

    result = run(*play(tasks, 200))

    assert result.code == 2
    assert result.output.splitlines() == [
        "==> all",
        "n[1-200]: hello",
        "ERROR: n[1-99]: Look: no disk",
        "",
        "The run FAILED. Failed: n[1-99].",
    ]


def test_results_stay_visible_and_secrets_do_not(play, tmp_path):
    first = "inventory_hostname == 'n1'"
    secret = {"content": "hunter2\n", "dest": f"{tmp_path}/{{{{ inventory_hostname }}}}.secret"}
    tasks = [
        {"debug": {"msg": "hunter2"}, "no_log": True},
        {"debug": {"msg": "{{ item }}"}, "loop": ["open", "hunter2"], "no_log": "{{ item != 'open' }}"},
        {"debug": {"var": "groups.all | length"}},
        {"copy": secret, "no_log": True},
        {"copy": {"content": "plain\n", "dest": f"{tmp_path}/file"}, "check_mode": True},
        {"fail": {"msg": "harmless"}, "ignore_errors": True},
        {"name": "Loop", "shell": "echo {{ item }} >&2; [ {{ item }} = good ]", "loop": ["good", "bad"], "when": first},
        {"name": "Hidden", "fail": {"msg": "{{ item }}"}, "loop": ["hunter2"], "no_log": True},
    ]

    result = run("--diff", *play(tasks, 2))

    assert "hunter2" not in result.output and "harmless" not in result.output and "good" not in result.output
    assert "groups.all | length: 2" in result.output and result.output.count("+plain") == 1
    assert "ERROR: n1: Loop: " in result.output and "\nbad\n" in result.output
    assert "ERROR: n2: Hidden: the output has been hidden" in result.output


def test_with_v_the_output_is_ansibles_own(play):
    result = run("-v", *play([{"debug": {"msg": "hello"}}], 1))

    assert "ok: [n1] => \n    msg: hello" in result.output and "PLAY RECAP" in result.output


def test_a_long_task_shows_that_it_is_alive(play, tmp_path):
    waits = {"name": "Wait for the file", "wait_for": {"path": f"{tmp_path}/go", "timeout": 120}}

    with start(*play([waits], 1), env={"GPUYARD_HEARTBEAT": "0.1"}) as process:
        seen = any(line.endswith(": Wait for the file (n1)\n") for line in process.stdout)
        (tmp_path / "go").touch()
        rest = process.stdout.read()

    assert seen and rest.endswith("The run succeeded.\n")
