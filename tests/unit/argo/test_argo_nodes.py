import base64
import gzip
import json

import pytest

from gpuyard.backends.argo.nodes import Progress
from gpuyard.core.status import State
from tests.support.argo import name_hash, node


def progress(status, now=0, spec=None, **metadata):
    metadata |= {"name": "w", "namespace": "team", "creationTimestamp": "1970-01-01T00:00:00Z"}
    return Progress({"metadata": metadata, "spec": spec, "status": status}, now)


@pytest.mark.parametrize(
    ("phase", "message", "code", "state", "exit_code", "reason"),
    [
        ("Pending", "Unschedulable: 0/2 nodes are available", None, State.PENDING, None, "0/2 nodes"),
        ("Running", None, 0, State.RUNNING, None, ""),
        ("Succeeded", None, 0, State.SUCCEEDED, 0, ""),
        ("Failed", "main: Error (exit code 3)", 3, State.FAILED, 3, ""),
        ("Failed", "main: OOMKilled (exit code 137)", 137, State.OUT_OF_MEMORY, 137, "memory"),
        ("Failed", "OOMKilled (exit code 137)", 137, State.OUT_OF_MEMORY, 137, "memory"),
        ("Failed", "main: Error (exit code 1): it exceeded its deadline", 1, State.FAILED, 1, "deadline"),
        (
            "Failed",
            "Pod was active on the node longer than the specified deadline",
            143,
            State.TIMED_OUT,
            143,
            "time limit",
        ),
        ("Failed", "Step exceeded its deadline", None, State.TIMED_OUT, None, "time limit"),
        ("Failed", "workflow shutdown with strategy:  Terminate", None, State.CANCELLED, None, ""),
        ("Error", "wait: Error (exit code 64): /out no such file", 0, State.FAILED, None, "/out no such file"),
        ("Error", "pod deleted", None, State.FAILED, None, "pod deleted"),
        ("Omitted", None, None, State.SKIPPED, None, "did not succeed"),
        ("Novel", None, None, State.UNKNOWN, None, "Novel"),
    ],
)
def test_a_node_gives_its_jobs_state(phase, message, code, state, exit_code, reason):
    found = progress({"phase": "Running", "nodes": node("w", "t", phase, message, code)}).status("job", "t")

    assert (found.state, found.exit_code) == (state, exit_code)
    assert reason in found.reason
    assert bool(reason) == bool(found.reason)


@pytest.mark.parametrize(
    ("status", "now", "state", "reason"),
    [
        (None, 5, State.PENDING, "waiting for Argo's controller"),
        (None, 60, State.PENDING, "watches the namespace team"),
        ({"phase": "Failed", "message": "invalid spec"}, 0, State.FAILED, "invalid spec"),
        ({"phase": "Succeeded"}, 0, State.UNKNOWN, "ended as Succeeded"),
        ({"phase": "Failed", "offloadNodeStatusVersion": "fnv:1"}, 0, State.UNKNOWN, "database"),
        ({"phase": "Running", "compressedNodes": "KLUv/QA="}, 0, State.UNKNOWN, "gzip"),
        ({"phase": "Error", "nodes": node("w", "t", "Running")}, 0, State.UNKNOWN, "ended as Error"),
        ({"phase": "Running", "nodes": node("w", "t", "Succeeded", taskResultSynced=False)}, 0, State.RUNNING, ""),
    ],
)
def test_without_evidence_no_job_has_succeeded(status, now, state, reason):
    found = progress(status, now).status("job", "t")

    assert found.state == state
    assert reason in found.reason


def test_compressed_nodes_are_read():
    packed = base64.b64encode(gzip.compress(json.dumps(node("w", "t", "Failed", code=2)).encode())).decode()

    assert progress({"phase": "Failed", "compressedNodes": packed}).status("job", "t").exit_code == 2


def test_a_job_that_is_tried_again_has_its_latest_pod():
    nodes = node("w", "t", "Running", type="Retry") | node("w", "t(0)", "Error", "pod deleted")
    status = {"phase": "Running", "nodes": nodes | node("w", "t(1)", "Running")}
    old_names = {"workflows.argoproj.io/pod-name-format": "v1"}

    assert progress({"phase": "Running", "nodes": nodes}).status("job", "t").state == State.PENDING
    assert progress(status).status("job", "t").state == State.RUNNING
    assert progress(status).pod("t") == f"w-t-{name_hash('w.t(1)')}"
    assert progress(status, annotations=old_names).pod("t") == f"w-{name_hash('w.t(1)')}"
