"""What a sweep asks of a backend: after_any, shares and continues. Each backend's tests run the same cases."""

from dataclasses import replace

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.core.run import Array, Code, Earlier, Job, Run

TRIAL = 'cat made > "$GPUYARD_OUTPUT/trial-$GPUYARD_ARRAY_INDEX"; exit "$GPUYARD_ARRAY_INDEX"'


def _job(name, script, common, **fields):
    return Job(name, ("sh", "-c", script), **common, **fields)


def _fetched(client, record, folder):
    client.fetch_all(record, folder)
    return {path.name: path.read_text().strip() for path in folder.iterdir()}


def _states(client, record):
    status = client.wait(record)
    return {task.label: task.state for task in status.tasks}, status


def check_sharing_and_continuing(client, target, tmp_path, **common):
    (source := tmp_path / "source").mkdir()
    (source / "version").write_text("one")
    code = Code(str(source))
    jobs = (
        _job("pre", "cp version made", common, code=code),
        _job("trials", TRIAL, common, shares="pre", after=("pre",), array=Array(2)),
        _job("post", 'touch "$GPUYARD_OUTPUT/post"', common, shares="pre", after=("trials",)),
        _job("last", 'cd "$GPUYARD_OUTPUT"; echo t* > seen', common, shares="pre", after_any=("trials", "post")),
    )
    first = client.submit(Run("sweep", jobs), target)

    states, status = _states(client, first)
    ends = {"pre": "succeeded", "trials[0]": "succeeded", "trials[1]": "failed", "post": "skipped", "last": "succeeded"}
    assert states == ends, status.tasks

    (source / "version").write_text("two")
    mend = _job("again", 'cat made version > "$GPUYARD_OUTPUT/trial-1"', common, code=code)
    second = client.submit(Run("sweep", (mend,), continues=Earlier(first.work, "pre")), target)

    assert client.wait(second).state == "succeeded"
    left = {"trial-0": "one", "trial-1": "one", "seen": "trial-0 trial-1", "made": "one"}
    assert _fetched(client, first, tmp_path / "first") == left
    assert _fetched(client, second, tmp_path / "second") == left | {"trial-1": "onetwo"}
    with pytest.raises(GpuyardError, match=r"(?s)-gone/results/pre is gone.*Nothing was queued"):
        client.submit(replace(second.run, continues=Earlier(f"{first.work}-gone", "pre")), target)


def check_that_a_cancel_stops_what_waits_for_any_end(client, target, **common):
    jobs = (_job("long", "sleep 600", common), _job("last", "echo ran", common, after_any=("long",)))
    record = client.submit(Run("sweep", jobs), target)
    try:
        assert any(status.state == "running" for status in client.watch(record))
    finally:
        client.cancel(record)

    states, status = _states(client, record)
    assert states == {"long": "cancelled", "last": "cancelled"}, status.tasks
    assert b"ran" not in b"".join(client.log(record, "last"))
