"""The endpoint of a serving job, with a small HTTP server on loopback in the place of vLLM."""

import os
import socket
import sys
import time
from pathlib import Path

import pytest

from gpuyard.core.launchers import server_watcher
from gpuyard.core.run import Job
from gpuyard.core.task_script import ENDPOINT_FILE
from gpuyard.formats.models.context.settings import Distributed, Settings
from gpuyard.formats.models.run.distributed import plan_launch
from tests.support.launching import finish, output_folder, start_node, wait_until, write_program

SERVER = f"""#!{sys.executable}
import http.server, pathlib, sys

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if pathlib.Path("loaded").exists() else 503)
        self.end_headers()
        pathlib.Path("asked").touch()

    def log_message(self, *_):
        pass

server = http.server.HTTPServer(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])), Handler)
server.timeout = 0.05
while not pathlib.Path("stop").exists():
    server.handle_request()
"""


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


@pytest.fixture
def serve(tmp_path):
    started = []

    def start(name, job, program=SERVER, **environment):
        work = tmp_path / name
        write_program(work / "bin/vllm", program)
        started.append((work, start_node(work, job, path=[work / "bin", Path(sys.executable).parent], **environment)))
        return *started[-1], output_folder(work, job) / ENDPOINT_FILE

    yield start
    for work, process in started:
        (work / "stop").touch()
        process.wait(30)


def test_only_the_jobs_own_server_is_reported_and_only_once_it_answers(serve, port):
    job = Job("serve", ("model", "--port", str(port)), launcher="vllm")
    work, task, endpoint = serve("first", job, http_proxy="http://127.0.0.1:1")
    wait_until((work / "asked").exists)
    assert not endpoint.exists()

    (work / "loaded").touch()
    wait_until(endpoint.exists)
    # Still loading, on a port where the first job answers.
    other_work, other, other_endpoint = serve("second", job, "#!/bin/sh\nuntil [ -e stop ]; do sleep 0.1; done\n")
    time.sleep(1.2)
    for folder in (work, other_work):
        (folder / "stop").touch()

    # Reading to the end also shows that no watcher holds the log open.
    assert finish([task, other], 30) == ([0, 0], [f"gpuyard: serving at http://127.0.0.1:{port}\n", ""])
    assert endpoint.read_text() == f"http://127.0.0.1:{port}\n"
    assert not other_endpoint.exists()


def test_a_script_that_chooses_the_port_and_waits_in_a_pipeline_is_reported_and_ends(serve, port):
    launch = plan_launch(Settings(distributed=Distributed("vllm")), 1, "run.sh")
    script = "\n".join(["(", *launch.lines, f"touch loaded; vllm serve --port {port} & wait", ") | cat"])

    work, task, endpoint = serve("model", Job("model", ("sh", "-c", script)))
    wait_until(endpoint.exists)
    (work / "stop").touch()

    assert finish([task], 30) == ([0], [f"gpuyard: serving at http://127.0.0.1:{port}\n"])


@pytest.mark.parametrize(
    ("head", "node", "address", "expected"),
    [("n1", "0", "", "n1"), ("127.0.0.1", "0", "", "own"), ("n1", "1", "", "own"), ("127.0.0.1", "0", "n9", "n9")],
)
def test_the_address_is_one_that_other_machines_can_use(monkeypatch, head, node, address, expected):
    monkeypatch.setattr(os, "environ", {"GPUYARD_HEAD": head, "GPUYARD_NODE_RANK": node, "GPUYARD_ADDRESS": address})
    monkeypatch.setattr(socket, "gethostname", lambda: "own")

    assert server_watcher.node_address() == expected
