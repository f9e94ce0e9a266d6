"""The backend gce and a VM's real worker in one process, without gcloud or Docker.

One server of our own on loopback is the VM's metadata server and its bucket. Like Cloud Storage, it drops an upload
that ends early, and `versions` keeps what soft delete would.
"""

import contextlib
import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.gce_worker import cloud, worker

from gpuyard.backends.gce import backend, gcloud, render
from gpuyard.buckets import Missing
from gpuyard.core.cluster_state import RentedVm


class Project:
    url = "gs://results"

    def __init__(self, folder):
        self.folder, self.objects, self.versions = folder, {}, defaultdict(list)
        # Each VM's metadata, and what `gcloud WORDS` prints.
        self.vms, self.descriptions = {}, {}
        self.preempted, self.on_upload, self._booted = False, lambda: None, None

    def list(self, prefix=""):
        return {name: len(content) for name, content in self.objects.copy().items() if name.startswith(prefix)}

    def size(self, name):
        return self.list(name).get(name)

    def get(self, name, offset=0):
        if name not in self.objects:
            raise Missing(name)
        yield self.objects[name][offset:]

    def put(self, name, content):
        self.objects[name] = content if isinstance(content, bytes) else content.read_bytes()
        self.versions[name].append(self.objects[name])

    def delete(self, name):
        self.objects.pop(name, None)

    def create(self, arguments, folder):
        flags = dict(word.partition("=")[::2] for word in arguments)
        items = dict(pair.split("=") for pair in flags["--metadata"].split(","))
        files = (pair.split("=") for pair in flags["--metadata-from-file"].split(","))
        items |= {key: Path(folder, name).read_text() for key, name in files}
        self.vms |= {name: items for name in arguments if not name.startswith("-")}

    def listed(self, *_):
        return [RentedVm(name, "zone", "RUNNING", items["gpuyard-run"]) for name, items in self.vms.copy().items()]

    @contextlib.contextmanager
    def booted(self, name):
        """Give the VM's worker, wait for its end, and delete the VM."""
        self._booted = name
        made = worker.Worker(name, cloud.Compute(), self.folder / name)
        (thread := threading.Thread(target=made.work)).start()
        try:
            yield made
        except BaseException:
            made.shut_down()
            raise
        finally:
            thread.join()
            self.vms.pop(name, None)

    def run(self):
        for name in list(self.vms):
            with self.booted(name):
                pass

    def answer(self, method, url, body):
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        if url.path.startswith("/computeMetadata/"):
            return {
                "token": json.dumps({"access_token": "stand-in"}),
                "": json.dumps(self.vms.get(self._booted)),
                "preempted": str(self.preempted).upper(),
            }.get(url.path.rpartition("/")[2], "stand-in").encode()
        if "/instances/" in url.path:
            return b'{"status": "RUNNING"}' if url.path.rpartition("/")[2] in self.vms else None
        if method == "POST":
            self.put(query["name"], body)
            return b"{}"
        if url.path.endswith("/o"):
            return json.dumps({"items": [{"name": name} for name in self.list(query["prefix"])]}).encode()
        name = unquote(url.path.partition("/o/")[2])
        return self.objects.pop(name, None) if method == "DELETE" else self.objects.get(name)


@contextlib.contextmanager
def stand_in_project(folder, monkeypatch):
    project = Project(folder)

    class Handler(BaseHTTPRequestHandler):
        def handle_any(self):
            length = int(self.headers.get("Content-Length") or 0)
            if self.command == "POST":
                project.on_upload()
            if len(body := self.rfile.read(length)) < length:
                return
            answer = project.answer(self.command, urlsplit(self.path), body)
            self.send_response(404 if answer is None else 200)
            self.send_header("Content-Length", str(len(answer or b"")))
            self.end_headers()
            self.wfile.write(answer or b"")

        do_GET = do_POST = do_DELETE = handle_any

        def log_message(self, *_):
            pass

    def delete(_, vms):
        for vm in vms:
            del project.vms[vm.name]

    def described(_, *words):
        return next((answer for start, answer in project.descriptions.items() if start in " ".join(words)), None)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"127.0.0.1:{server.server_port}"
        monkeypatch.setenv("GCE_METADATA_HOST", address)
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://{address}")
        monkeypatch.setenv("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", f"http://{address}/compute/v1/")
        monkeypatch.setattr(backend, "open_store", lambda *_: project)
        monkeypatch.setattr(render, "UPLOAD_EVERY_S", 0.05)
        for name, stand_in in {"create": project.create, "listed": project.listed, "delete": delete}.items():
            monkeypatch.setattr(gcloud, name, stand_in)
        monkeypatch.setattr(gcloud, "described", described, raising=False)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield project
        finally:
            server.shutdown()
