import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from gpuyard.cli import main


@pytest.fixture
def site(tmp_path):
    return shutil.copytree(Path(__file__).parent / "site", tmp_path / "slurm")


def check(*arguments):
    return CliRunner().invoke(main, ["check", *map(str, arguments)], catch_exceptions=False)


def test_a_good_folder_passes(site):
    result = check(site, "--slurm-version", "24.11.5")

    assert (result.exit_code, result.stdout, result.stderr) == (0, "0 errors and 0 warnings for Slurm 24.11.\n", "")


def test_an_error_fails_and_warnings_go_to_standard_error(site):
    (site / "cgroup.conf").write_text("ConstrainDevices=no\nTaskAffinity=no\n")

    result = check(site, "--slurm-version", "22.05")

    assert result.exit_code == 1
    assert result.stdout.startswith("cgroup.conf:2: error: TaskAffinity")
    assert result.stderr.startswith("cgroup.conf:1: warning: ConstrainDevices is off")


def test_json_is_alone_on_standard_output(site):
    (site / "cgroup.conf").write_text("ConstrainDevices=maybe\n")

    report = json.loads(check(site, "--format", "JSON").stdout)

    assert report["passed"] is False
    assert report["findings"] == [
        {
            "file": "cgroup.conf",
            "line": 1,
            "severity": "error",
            "message": 'ConstrainDevices cannot be "maybe". Slurm refuses to start.',
            "fix": "Write yes or no.",
        }
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_windows_copy_is_checked_with_a_word_that_slurm_cannot_read_it(site, encoding):
    (site / "gres.conf").write_text((site / "gres.conf").read_text(), encoding=encoding, newline="\r\n")

    result = check(site, "--slurm-version", "24.11")

    assert result.exit_code == 0
    assert "gres.conf:1: warning: This copy is saved as UTF-" in result.stderr


@pytest.mark.parametrize(("line_end", "comment", "warned"), [(b"\r\n", b"#\xe9", False), (b"\r", b"#", True)])
def test_only_what_slurm_cannot_read_gets_that_warning(site, line_end, comment, warned):
    (site / "gres.conf").write_bytes((site / "gres.conf").read_bytes().replace(b"\n", line_end) + comment)

    result = check(site, "--slurm-version", "24.11")

    assert (result.exit_code, "This copy is saved as" in result.stderr) == (0, warned)


@pytest.mark.parametrize(
    ("installed", "code", "words"), [("23.11.4", 0, "installed Slurm, 23.11"), ("21.08.5", 1, "is 21.08")]
)
def test_the_installed_release_is_the_default(site, tmp_path, monkeypatch, installed, code, words):
    (tmp_path / "slurmctld").write_text(f"#!/bin/sh\necho slurm-wlm {installed}\n")
    (tmp_path / "slurmctld").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    result = check(site)

    assert result.exit_code == code
    assert words in result.stderr


@pytest.mark.parametrize("version", ["21.08", "26.11", "24.1", "newest"])
def test_an_unknown_release_is_wrong_usage(site, version):
    result = check(site, "--slurm-version", version)

    assert result.exit_code == 2
    assert "24.11" in result.stderr


@pytest.mark.parametrize(
    ("name", "words"), [("absent", "does not exist"), ("..", "holds none"), ("gres.conf", "is a file")]
)
def test_what_is_no_configuration_folder_fails_clearly(site, name, words):
    result = check(site / name)

    assert result.exit_code == 1
    assert words in result.stderr
