"""Logs, from a work folder that a stand-in for ssh reaches."""

from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from click.testing import CliRunner

from gpuyard.cli import main
from gpuyard.client.client import Client
from gpuyard.core.run import Array, Job, Run, Target
from tests.support import stand_in_slurm
from tests.unit.jobs.test_fetch import RepliesOnly


@pytest.fixture
def submitted(tmp_path, monkeypatch):
    """Gives a run with these logs, and from then on counts round trips in the file `trips`, and squeue's in `asked`."""
    stand_in_slurm.install(tmp_path, monkeypatch)

    def submit(logs, size=None):
        record = Client().submit(Run("r", (Job("a", ("true",), array=size and Array(size)),)), Target(host="login"))
        for index, content in logs.items():
            Path(record.work, f"jobs/a/output{'' if index is None else f'-{index}'}.log").write_bytes(content)
        ssh = f'#!/bin/sh\necho >> {tmp_path}/trips; for last; do :; done; exec sh -c "$last"'
        (tmp_path / "bin/stand-in-ssh").write_text(ssh)
        (tmp_path / "bin/squeue").write_text(f"#!/bin/sh\n: > {tmp_path}/asked; echo no controller >&2; exit 1")
        return record

    return submit


@pytest.mark.parametrize(
    ("logs", "size"),
    [({None: b"0123456789" * 2**20}, None), ({index: b"%d\n" % index for index in range(200)}, 200)],
    ids=["large", "many"],
)
def test_logs_take_one_round_trip_and_no_scheduler(submitted, tmp_path, logs, size):
    done = CliRunner().invoke(main, ["logs", submitted(logs, size).id])

    expected = b"".join((b"==> a[%d] <==\n" % index if size else b"") + text for index, text in logs.items())
    assert (done.exit_code, done.stdout_bytes == expected) == (0, True)
    assert (tmp_path / "trips").read_text() == "\n" and not (tmp_path / "asked").exists()


@pytest.mark.parametrize("transport", [None, RepliesOnly()], ids=["stream", "parts"])
def test_every_task_has_its_heading_whatever_it_printed(submitted, transport):
    record = submitted({1: b"no end", 2: b"", 3: b"\0\xff==> a[0] <==\n"}, 5)

    shown = b"".join(Client(transport=transport).logs(record, [("a", index) for index in range(5)]))

    assert (
        shown == b"==> a[0] <==\n==> a[1] <==\nno end\n==> a[2] <==\n==> a[3] <==\n\0\xff==> a[0] <==\n==> a[4] <==\n"
    )
    assert b"".join(Client(transport=transport).log(record, "a", 1, offset=3)) == b"end"


def test_a_task_without_output_is_explained(submitted):
    done = CliRunner().invoke(main, ["logs", submitted({0: b"0\n"}, 2).id])

    assert done.stderr == "a[1] is unknown: Slurm could not be asked: no controller\n"


def test_following_prints_what_is_there_before_it_asks_the_scheduler(submitted, tmp_path):
    chunks = Client().logs(submitted({None: b"so far\n"}), [("a", None)], follow=True)

    assert next(chunks) == b"so far\n" and not (tmp_path / "asked").exists()


@pytest.mark.parametrize("size", [None, 2])
def test_a_connection_that_breaks_is_an_error(submitted, tmp_path, size):
    record = submitted({size and 0: b"x" * 9000}, size)
    cut = '#!/bin/sh\nfor last; do :; done; sh -c "$last" | head -c 2000; echo lost >&2; exit 255'
    (tmp_path / "bin/stand-in-ssh").write_text(cut)

    with pytest.raises(GpuyardError, match="lost"):
        list(Client().logs(record, [("a", index) for index in record.run.jobs[0].indices]))
