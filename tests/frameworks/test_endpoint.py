"""A server that listens on every address, which the unit tests may not start."""

import sys
from pathlib import Path

from gpuyard.core.run import Job, Resources
from gpuyard.core.task_script import ENDPOINT_FILE
from tests.support.launching import finish, output_folder, start_node, write_program


def test_a_server_on_every_address_is_reported_by_the_nodes_name(tmp_path, loopback_only):
    job = Job("serve", ("model",), launcher="vllm", resources=Resources(gpus_per_node=1))
    endpoint = output_folder(tmp_path, job) / ENDPOINT_FILE
    (tmp_path / "health").touch()
    server = f"""#!/bin/sh
        while [ "$1" != --host ]; do shift; done
        "{sys.executable}" -m http.server --bind "$2" "$4" > /dev/null 2>&1 &
        for _ in $(seq 600); do [ -e "{endpoint}" ] || sleep 0.1; done
        kill $!
    """
    path = [write_program(tmp_path / "bin/vllm", server).parent, Path(sys.executable).parent]

    outcome = finish([start_node(tmp_path, job, before=loopback_only, path=path, GPUYARD_ADDRESS="compute-01")])

    assert outcome == ([0], ["gpuyard: serving at http://compute-01:21007\n"])
    assert endpoint.read_text() == "http://compute-01:21007\n"
