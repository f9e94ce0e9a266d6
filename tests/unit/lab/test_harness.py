import subprocess
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[2]


def harness(*args):
    return subprocess.run(["./test-gpu-gres-framework.sh", *args], cwd=TESTS, capture_output=True, text=True)


def test_each_listed_suite_is_a_file_of_the_one_suite():
    names = harness("--verbose", "list-tests").stdout.split()

    assert names == ["check-gres-configuration.sh", "check-gpu-detection.sh", "check-gpu-scheduling.sh"]
    for name in names:
        assert (TESTS / "cluster" / name.replace("check", "test").replace("-", "_")).with_suffix(".py").exists()


@pytest.mark.parametrize("args", [["restart"], ["--fast"], ["run-test"], ["run-test", "other.sh"], ["status", "x"]])
def test_wrong_usage_exits_2_and_shows_the_commands(args):
    done = harness(*args)

    assert done.returncode == 2
    assert "start-cluster" in done.stderr
