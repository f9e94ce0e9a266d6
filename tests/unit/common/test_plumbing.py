"""Format numbers, atomic writes, retries, durations and sizes."""

import os
import time

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic, durations, retries, versioned
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.sizes import size_text
from hypothesis import given, settings
from hypothesis import strategies as st

quick = settings(derandomize=True, max_examples=100, deadline=None)


def test_an_older_record_opens_and_a_newer_one_is_refused_by_name():
    assert versioned.loads('{"format": 1, "a": 2}', 2, "f.json") == {"a": 2}
    with pytest.raises(
        versioned.NewerFormat, match=r"^f\.json has format 3, from a newer gpuyard.* up to 2\. Do so\.$"
    ):
        versioned.loads('{"format": 3}', 2, "f.json", "Do so.")


@pytest.mark.parametrize("text", ["", "[]", "7", "null", "{}", '{"format": "1"}', '{"format": null}', b"\xff"])
def test_a_damaged_record_is_left_to_its_caller(text):
    with pytest.raises((ValueError, KeyError, TypeError)):
        versioned.loads(text, 1, "f.json")


def test_editing_keeps_the_link_and_the_mode_and_a_failure_keeps_the_old_content(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.write_text("old")
    real.chmod(0o664)
    link.symlink_to(real)

    with pytest.raises(KeyboardInterrupt), atomic.editing(link) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert real.read_text() == "old"
    with atomic.editing(link) as file:
        file.write(b"new")

    assert (link.is_symlink(), real.read_text(), real.stat().st_mode & 0o777) == (True, "new", 0o664)
    assert sorted(os.listdir(tmp_path)) == ["link", "real"]


def test_the_holder_of_a_lock_clears_a_killed_writers_draft(tmp_path):
    (tmp_path / ".perf.csv.new").write_text("half")
    with atomic.writing(tmp_path / "perf.csv", locked=True) as file:
        file.write(b"whole")
    assert os.listdir(tmp_path) == ["perf.csv"]


def test_retries_end_with_the_first_lasting_answer_and_heed_retry_after_within_a_limit(monkeypatch):
    pauses, statuses = [], iter([503, 429, 404, 200])
    monkeypatch.setattr(time, "sleep", pauses.append)

    last = retries.repeated(lambda: next(statuses), retries.is_transient, lambda status: 999 * (status == 429))

    assert last == 404
    assert pauses == [pytest.approx(retries.FIRST_PAUSE_S, rel=0.25), retries.LONGEST_PAUSE_S]
    assert retries.repeated(lambda: 500, retries.is_transient) == 500 and len(pauses) == 2 + retries.TRIES - 1


@quick
@given(st.integers(0, 999), st.integers(0, 23), st.integers(0, 59), st.integers(0, 59))
def test_both_syntaxes_give_the_same_time(days, hours, minutes, seconds):
    total = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    slurm = f"{days}-{hours:02}:{minutes:02}:{seconds:02}"
    assert durations.slurm_seconds(slurm) == durations.squeue_seconds(slurm) == total
    assert durations.unit_seconds(f"{days}D {hours}h{minutes} m{seconds}s") == total


def test_a_bare_number_is_minutes_for_sbatch_seconds_from_squeue_and_nothing_without_a_unit():
    assert (durations.slurm_seconds("90"), durations.squeue_seconds("90")) == (5400, 90)
    assert [durations.unit_seconds(text) for text in ("90", "", "h", "1.1h", "2w")] == [None, None, None, 3960, 1209600]


@quick
@given(st.integers(0, 2**59))
def test_a_size_reads_back_to_a_thousandth(count):
    number, unit = size_text(count).split()
    power = ["bytes", "KiB", "MiB", "GiB", "TiB", "PiB"].index(unit)
    assert float(number) < 1024
    assert float(number) * 1024**power == pytest.approx(count, rel=1e-3)


def test_a_size_just_under_a_unit_is_rounded_to_it():
    assert [size_text(count) for count in (646, 2203, 2**30 - 64)] == ["646 bytes", "2.151 KiB", "1 GiB"]
