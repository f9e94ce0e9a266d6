"""A stand-in for Compute Engine and its metadata server, on loopback. It is our own, and no Google service is used.

The real gcloud reaches it from a network namespace that has only loopback. A VM is a container without a network, which
runs the start-up script. Both get to the stand-in and to the storage emulator through relay.py.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from tests.support import relay
from tests.support.engine import docker
from tests.support.gcs import NO_CALL_OUTS

PROJECT, ZONE, ACCOUNT = "stand-in", "europe-west4-a", "vms@stand-in.invalid"
REGION, SUBNET = "europe-west4", "lab"
_ROOT = Path(__file__).parents[2]
_SHUT_IN = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
EXHAUSTED = {"code": "ZONE_RESOURCE_POOL_EXHAUSTED", "message": "The zone does not have enough resources available."}


class ComputeEngine:
    def __init__(self, stack, folder, gcs, image):
        self._stack, self._folder, self._gcs, self._image = stack, folder, gcs, image
        # A socket's path has to be short.
        self._sockets = stack.enter_context(tempfile.TemporaryDirectory(prefix="gce-", dir="/tmp"))
        self._lock, self._operations = threading.Lock(), {}
        self.vms, self.created, self.consoles, self.preempted = {}, [], {}, set()
        self.reset()
        self._port = self._serve(self._compute)
        self._offer(gcs.port)
        self.api = f"http://127.0.0.1:{self._port}/compute/v1/"
        self._zone = f"{self.api}projects/{PROJECT}/zones/{ZONE}"
        stack.callback(self.reset)

    def reset(self):
        for name in list(self.vms):
            self.vanish(name)
        # `refuses` gives the error for a name, if any. Without `boots`, a VM runs nothing.
        self.refuses, self.boots, self.most_at_once = lambda name: None, True, 0
        self.members, self.google_access, self.routers = [f"serviceAccount:{ACCOUNT}"], True, []
        self.created.clear()

    def environment(self):
        """Puts a gcloud on PATH that is the real one, shut in."""
        real = _ROOT / ".venv/gcloud/bin/gcloud"
        real = str(real) if real.exists() else shutil.which("gcloud")
        settings = {
            **NO_CALL_OUTS,
            "HOME": str(self._folder),
            "PATH": f"{os.path.dirname(real)}:{os.defpath}",
            "CLOUDSDK_CONFIG": str(self._folder / "gcloud-config"),
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": self.api,
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDRESOURCEMANAGER": f"http://127.0.0.1:{self._port}/",
            "CLOUDSDK_AUTH_DISABLE_CREDENTIALS": "true",
            "CLOUDSDK_CORE_PROJECT": PROJECT,
            "CLOUDSDK_COMPUTE_ZONE": ZONE,
        }
        words = [*_SHUT_IN, "env", "-i"]
        words += [f"{name}={value}" for name, value in settings.items()]
        words += [sys.executable, "-I", relay.__file__, self._sockets, str(self._port), "--", real]
        wrapper, calls = self._folder / "bin" / "gcloud", shlex.quote(str(self._folder / "calls"))
        wrapper.parent.mkdir(exist_ok=True)
        wrapper.write_text(f'#!/bin/sh\necho "$*" >> {calls}\nexec {shlex.join(words)} "$@"\n')
        wrapper.chmod(0o755)
        return {**self._gcs.environment, "PATH": f"{wrapper.parent}:{os.environ['PATH']}"}

    def calls(self):
        return (self._folder / "calls").read_text().splitlines()

    def vanish(self, name):
        """Without any notice."""
        if self.vms.get(name, {}).get("booted"):
            said = subprocess.run(["docker", "logs", name], capture_output=True, text=True)
            self.consoles[name] = said.stdout + said.stderr
            subprocess.run(["docker", "rm", "--force", name], capture_output=True)
        self.vms.pop(name, None)

    def preempt(self, name):
        self.preempted.add(name)
        self._shut_down(name)

    def _shut_down(self, name):
        if (vm := self.vms.get(name)) and vm["status"] != "STOPPING":
            vm["status"] = "STOPPING"
            if vm.get("booted"):
                script = _attributes(vm)["shutdown-script"].encode()
                subprocess.run(["docker", "exec", "-i", name, "bash"], input=script, capture_output=True)
            self.vanish(name)

    def _boot(self, vm):
        name = vm["name"]
        port = self._serve(lambda method, path, body: self._metadata(vm, path))
        (script := self._folder / f"{name}.sh").write_text(_attributes(vm)["startup-script"])
        docker(
            *("run", "--detach", "--init", "--pull=never", "--network=none", f"--name={name}", "--entrypoint=python3"),
            *(f"--volume={path}:{at}:ro" for path, at in ((relay.__file__, "/relay.py"), (script, "/start-up.sh"))),
            f"--volume={self._sockets}:/sockets",
            f"--env=GCE_METADATA_HOST=127.0.0.1:{port}",
            f"--env=STORAGE_EMULATOR_HOST={self._gcs.endpoint}",
            f"--env=CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE={self.api}",
            *(self._image, "/relay.py", "/sockets", str(port), str(self._port), str(self._gcs.port)),
            *("--", "bash", "/start-up.sh"),
        )

    def work_here(self, name, worker, folder):
        """Run a VM's worker on this machine, which has Docker, but shut in as gcloud is."""
        port = self._serve(lambda method, path, body: self._metadata(self.vms[name], path))
        settings = {
            "PATH": os.environ["PATH"],
            "GCE_METADATA_HOST": f"127.0.0.1:{port}",
            "STORAGE_EMULATOR_HOST": self._gcs.endpoint,
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": self.api,
        }
        words = [*_SHUT_IN, sys.executable, "-I", relay.__file__, self._sockets, port, self._port, self._gcs.port]
        words += ["--", sys.executable, "-IS", worker, "work", folder]
        subprocess.run(list(map(str, words)), env=settings, check=True, timeout=180)

    def _metadata(self, vm, path):
        answers = {
            "instance/name": vm["name"],
            "instance/zone": f"projects/1/zones/{ZONE}",
            "project/project-id": PROJECT,
            "instance/preempted": "TRUE" if vm["name"] in self.preempted else "FALSE",
            "instance/attributes/": _attributes(vm),
            "instance/service-accounts/default/email": ACCOUNT,
            "instance/service-accounts/default/token": {"access_token": "stand-in", "expires_in": 3600},
        }
        answer = answers.get(path.removeprefix("/computeMetadata/v1/"))
        return (200, answer) if answer else _error(404, path)

    def _batch(self, body):
        """gcloud sends several requests as the parts of one."""
        boundary, parts = body.lstrip().splitlines()[0].decode(), []
        for part in body.decode().replace("\r\n", "\n").split(boundary)[1:-1]:
            outer, request, content = part.split("\n\n", 2)
            method, url = request.split()[:2]
            status, answer = self._compute(method, urlsplit(url).path, content.encode())
            number = re.search(r"Content-ID: <(.*)>", outer.replace("\n ", " "))[1]
            parts.append(
                f"--part\nContent-Type: application/http\nContent-ID: <response-{number}>\n\n"
                f"HTTP/1.1 {status} -\nContent-Type: application/json\n\n{json.dumps(answer)}\n"
            )
        return 200, "".join([*parts, "--part--\n"])

    def _compute(self, method, path, body):
        if path == "/batch/compute/v1":
            return self._batch(body)
        if path == f"/v1/projects/{PROJECT}:getIamPolicy":
            return 200, {"bindings": [{"role": "roles/editor", "members": self.members}]}
        if path == f"/compute/v1/projects/{PROJECT}":
            return 200, {"name": PROJECT, "defaultServiceAccount": ACCOUNT}
        path = path.removeprefix(f"/compute/v1/projects/{PROJECT}").removeprefix(f"/zones/{ZONE}")
        if found := re.fullmatch(r"/operations/([^/]+)(/wait)?", path):
            thread, operation = self._operations[found[1]]
            thread.join()
            return 200, {**operation, "status": "DONE"}
        if found := re.fullmatch(r"/instances/([^/]+)", path):
            if not (vm := self.vms.get(found[1])):
                return _error(404, f"The resource '{found[1]}' was not found")
            return (
                self._start("delete", found[1], lambda _: self._shut_down(found[1]))
                if method == "DELETE"
                else (200, vm)
            )
        if path == "/instances" and method == "POST":
            return self._insert(json.loads(body))
        # gcloud has Google check a custom type.
        if found := re.fullmatch(r"/machineTypes/(custom-(\d+)-(\d+))", path):
            return 200, {"name": found[1], "guestCpus": int(found[2]), "memoryMb": int(found[3])}
        listed = list(self.vms.values())
        answers = {
            "": {"name": ZONE, "status": "UP"},
            "/instances": {"items": listed},
            f"/regions/{REGION}/subnetworks/{SUBNET}": {"network": "own", "privateIpGoogleAccess": self.google_access},
            f"/regions/{REGION}/routers": {"items": self.routers},
            "/aggregated/routers": {"items": {f"regions/{REGION}": {"routers": self.routers}}},
            "/aggregated/instances": {"items": {f"zones/{ZONE}": {"instances": listed}}},
        }
        return (200, answers[path]) if path in answers else _error(404, f"The resource '{path}' was not found")

    def _insert(self, asked):
        name = asked["name"]
        with self._lock:
            if name in self.vms:
                return _error(409, f"The resource '{name}' already exists")
            if error := self.refuses(name):
                return self._start("insert", name, lambda operation: operation.update(error={"errors": [error]}))
            link = f"{self._zone}/instances/{name}"
            vm = self.vms[name] = {**asked, "status": "RUNNING", "zone": self._zone, "selfLink": link}
            self.created.append(asked)
            self.most_at_once = max(self.most_at_once, len(self.vms))
            vm["booted"] = self.boots
        return self._start("insert", name, lambda _: self._boot(vm) if vm["booted"] else None)

    def _start(self, kind, name, work):
        number = f"operation-{os.urandom(6).hex()}"
        operation = {
            "name": number,
            "operationType": kind,
            "status": "RUNNING",
            "zone": self._zone,
            "selfLink": f"{self._zone}/operations/{number}",
            "targetLink": f"{self._zone}/instances/{name}",
        }
        first, thread = dict(operation), threading.Thread(target=work, args=(operation,), daemon=True)
        self._operations[number] = thread, operation
        thread.start()
        return 200, first

    def _serve(self, answer):
        class Handler(BaseHTTPRequestHandler):
            def handle_any(self):
                body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
                status, content = answer(self.command, self.path.partition("?")[0], body)
                data = (content if isinstance(content, str) else json.dumps(content)).encode()
                self.send_response(status)
                is_batch = self.path.startswith("/batch")
                self.send_header("Content-Type", "multipart/mixed; boundary=part" if is_batch else "application/json")
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                with contextlib.suppress(OSError):
                    self.wfile.write(data)

            do_GET = do_POST = do_DELETE = handle_any

            def log_message(self, *_):
                pass

        server = self._stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        self._stack.callback(server.shutdown)
        self._offer(server.server_port)
        return server.server_port

    def _offer(self, port):
        listener = self._stack.enter_context(socket.create_server(f"{self._sockets}/{port}", family=socket.AF_UNIX))
        self._stack.callback(listener.shutdown, socket.SHUT_RDWR)
        relay.forward(listener, lambda: socket.create_connection(("127.0.0.1", port)))


def _attributes(vm):
    return {item["key"]: item["value"] for item in vm["metadata"]["items"]}


def _error(status, message):
    return status, {"error": {"code": status, "message": message, "errors": [{"message": message}]}}


@contextlib.contextmanager
def running_compute_engine(folder, gcs):
    from gpuyard.lab.images import ensure_image

    subprocess.run([_ROOT / "scripts/set-up", "gcloud"], check=True)
    with contextlib.ExitStack() as stack:
        yield ComputeEngine(stack, folder, gcs, ensure_image("debian12"))
