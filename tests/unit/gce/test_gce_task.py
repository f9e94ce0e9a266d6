"""One script on a VM."""

import os

from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.gce_worker import task


def test_a_script_that_writes_to_dev_stderr_keeps_its_log(tmp_path):
    (log := tmp_path / "log").write_text("earlier\n")
    script = "echo one; echo two > /dev/stderr; sleep 600 & echo three > /dev/stdout"

    assert task.run(["sh", "-c", script], tmp_path, os.environ, log, 60, lambda: False) == (0, None)

    assert log.read_text() == "earlier\none\ntwo\nthree\n"
