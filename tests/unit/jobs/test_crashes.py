"""The line of a log that a failed job's reason quotes. The real sh, grep and sed pick it."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.backends.batch import crashes


def quoted(folder, log, *secrets):
    (folder / "log").write_bytes(log.encode(errors="surrogateescape"))
    script = f"{crashes.FUNCTION}\n_errors log ./secrets.sh {' '.join(secrets)}"
    done = subprocess.run(["sh", "-c", script], cwd=folder, capture_output=True, check=True)
    return crashes.error_line([line[1:] for line in done.stdout.decode(errors="replace").split("\n")])


@pytest.mark.parametrize(
    ("log", "line"),
    [
        ("error rate 0.1\nsrun: error: a: task 0: Exited with exit code 1\ngpuyard: a has no x: not found\n", ""),
        ("KeyError: 'a'\nDuring handling...\nValueError: no a\nerror: cleaning up\n", "ValueError: no a"),
        ("train.py: error: unrecognized arguments: --lr\n", "train.py: error: unrecognized arguments: --lr"),
        ("task.sh: 3: exec: pyton: not found", "task.sh: 3: exec: pyton: not found"),
        ("OSError: old\ngpuyard: attempt 2 of job 7\nstep 1\n", ""),
        ("[rank3]: AssertionError\n[rank0]: DistBackendError: NCCL\nerrors.ChildFailedError: \n", "AssertionError"),
        ("\udcff\n 10%|#\r\x1b[31mTypeError: no\x1b[0m\r\n", "TypeError: no"),
    ],
)
def test_the_cause_is_quoted_and_not_what_follows_from_it(tmp_path, log, line):
    assert quoted(tmp_path, log) == line


def test_no_line_with_a_secret_is_quoted_nor_any_once_the_secrets_are_gone(tmp_path):
    log = "OSError: first\nValueError: bad key line-two\n"
    assert quoted(tmp_path, log, "KEY") == ""

    (tmp_path / "secrets.sh").write_text("export KEY='line-one\n\nline-two' EMPTY=\n")
    assert quoted(tmp_path, log, "KEY", "EMPTY") == "OSError: first"


@given(st.lists(st.text(max_size=300)))
def test_the_line_is_short_and_safe_to_print(candidates):
    line = crashes.error_line(candidates)

    assert len(line) <= 200 and line.isprintable()
