"""What every backend does with a run. Each backend's tests call this with their own scheduler."""

import time

import pytest

from gpuyard.core.run import Job, Run

# Python text, and all that it takes to add a backend.
REGISTER_AGAIN = 'from gpuyard.backends.registry import BACKENDS; BACKENDS["pbs"] = BACKENDS["slurm"]'


def _until(client, record, condition):
    for status in client.watch(record, time.monotonic() + 300):
        if condition(status):
            return status
    raise AssertionError(status.tasks)


def _log(client, record):
    return b"".join(client.log(record, "a")).decode()


def check_the_life_of_runs(client, target, tmp_path, **common):
    """`common` has the fields that each job needs there, such as an image."""

    def submit(script):
        return client.submit(Run("contract", (Job("a", ("sh", "-c", script), **common),)), target)

    def twice(*arguments, once=client._submit):
        ids = once(*arguments)
        assert dict(once(*arguments)) == dict(ids)
        return ids

    with pytest.MonkeyPatch.context() as patch:
        # As after a submission whose answer was lost.
        patch.setattr(client, "_submit", twice)
        good = submit('echo ran; echo ran >> "$GPUYARD_OUTPUT/count"')
    assert _until(client, good, lambda status: not status.state.active).state == "succeeded"
    client.fetch_all(good, tmp_path / "fetched")
    assert (tmp_path / "fetched/count").read_text() == "ran\n" and _log(client, good).splitlines().count("ran") == 1

    bad = submit("echo broken >&2; exit 3")
    (task,) = _until(client, bad, lambda status: not status.state.active).tasks
    assert (task.state, task.exit_code) == ("failed", 3) and "broken" in _log(client, bad)

    long = submit("echo started; sleep 600")
    try:
        _until(client, long, lambda status: status.state == "running" and "started" in _log(client, long))
    finally:
        cancelled = client.cancel(long)
    assert cancelled.state == client.cancel(long).state == "cancelled"
    assert [status.state for status in client.statuses([good, bad, long])] == ["succeeded", "failed", "cancelled"]
