"""A real registry with a password, and small images to put in it.

    with running_registry(tmp_path, "127.0.0.1") as registry:
        uri = registry.push(make_image(tmp_path / "image"), "team/tool:1")
        subprocess.run(["gpuyard", "image", "import", uri], env=os.environ | registry.environment)

`scripts/set-up images` installs what this needs.
"""

import base64
import contextlib
import gzip
import hashlib
import http.client
import io
import itertools
import json
import os
import platform
import shutil
import socket
import subprocess
import sys
import tarfile
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

USER = "importer"
PASSWORD = "planted-Pa55word-7f3c"
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())
PROGRAMS = ("docker-registry", "htpasswd", "busybox", "skopeo", "umoci", "mksquashfs", "unsquashfs")

Entry = tuple[tarfile.TarInfo, bytes]


def find_program(name: str) -> str:
    """Set-up puts the registry and busybox beside the environment's Python. Gives "" for a missing one."""
    return shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name) or ""


def require_programs(programs: Iterable[str] = PROGRAMS) -> None:
    """Skip the calling test if one is missing, or fail it in CI."""
    import pytest

    if missing := [name for name in programs if not find_program(name)]:
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"needs {', '.join(missing)}: run scripts/set-up images")


@dataclass(frozen=True)
class Registry:
    """`address` is host:port. `log` has a line for each request."""

    address: str
    log: Path
    auth_file: Path
    user: str = USER
    password: str = PASSWORD

    @property
    def environment(self) -> dict[str, str]:
        """What lets gpuyard import from this registry."""
        return {
            "GPUYARD_REGISTRY_USER": self.user,
            "GPUYARD_REGISTRY_PASSWORD": self.password,
            "GPUYARD_REGISTRY_PLAIN_HTTP": self.address,
        }

    def push(self, layout: Path, name: str, *options: str) -> str:
        """Push what `make_image` made as NAME:TAG, and return its URI. `options` are for `skopeo copy`."""
        access = ["--dest-tls-verify=false", f"--dest-authfile={self.auth_file}"]
        # enroot 4.1 cannot log in to this registry for an OCI manifest, so Docker's is the default.
        options = options or ("--format=v2s2",)
        places = [f"oci:{layout}:latest", f"docker://{self.address}/{name}"]
        subprocess.run(["skopeo", "copy", "--quiet", *access, *options, *places], check=True)
        return f"docker://{self.address}#{name}"


@contextlib.contextmanager
def running_registry(folder: Path, host: str = "127.0.0.1", port: int = 0, **sections: Any) -> Iterator[Registry]:
    """Serve plain HTTP on `host`, an address of this machine, with the data below `folder`.

    `sections` are merged into those of the registry's configuration, and None removes one.
    """
    folder = folder / "registry"
    folder.mkdir(parents=True, exist_ok=True)
    if not port:
        with socket.create_server((host, 0)) as probe:
            port = probe.getsockname()[1]
    registry = Registry(f"{host}:{port}", folder / "log", folder / "auth.json")
    users = folder / "htpasswd"
    subprocess.run(["htpasswd", "-Bic", users, USER], input=PASSWORD.encode(), capture_output=True, check=True)
    token = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
    registry.auth_file.write_text(json.dumps({"auths": {registry.address: {"auth": token}}}))
    settings: dict[str, Any] = {
        "version": "0.1",
        "log": {"level": "error"},
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": registry.address},
        "auth": {"htpasswd": {"realm": "tests", "path": str(users)}},
    }
    for name, section in sections.items():
        own = settings.pop(name, {})
        if section is not None:
            settings[name] = own | section
    (folder / "config.yml").write_text(json.dumps(settings))
    with registry.log.open("wb") as log:
        # Release 3 would otherwise try to send traces to a collector.
        env = {"PATH": os.environ["PATH"], "OTEL_TRACES_EXPORTER": "none"}
        command = [find_program("docker-registry"), "serve", str(folder / "config.yml")]
        server = subprocess.Popen(command, stdout=log, stderr=log, env=env)
    try:
        deadline = time.monotonic() + 30
        while not _answers(registry.address):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"docker-registry did not start:\n{registry.log.read_text()}")
            time.sleep(0.05)
        yield registry
    finally:
        server.kill()
        server.wait()


def _answers(address: str) -> bool:
    with contextlib.closing(http.client.HTTPConnection(address, timeout=2)) as connection:
        try:
            connection.request("GET", "/v2/")
            return bool(connection.getresponse().status)
        except OSError:
            return False


def entry(name: str, content: bytes | str = b"", mode: int = 0o644, **fields: Any) -> Entry:
    """A file in a layer, or with `type=` and other fields of TarInfo anything else."""
    data = content.encode() if isinstance(content, str) else content
    info = tarfile.TarInfo(name)
    info.mode, info.size, info.mtime = mode, len(data), 1_700_000_000
    for key, value in fields.items():
        setattr(info, key, value)
    return info, data


def directory(name: str, mode: int = 0o755) -> Entry:
    return entry(name, mode=mode, type=tarfile.DIRTYPE)


def symlink(name: str, target: str) -> Entry:
    return entry(name, mode=0o777, type=tarfile.SYMTYPE, linkname=target)


def busybox_layer() -> list[Entry]:
    """A root with `sh` and the usual small commands, from Debian's busybox-static."""
    program = find_program("busybox")
    commands = subprocess.run([program, "--list"], capture_output=True, text=True, check=True).stdout.split()
    return [
        *map(directory, ("bin", "dev", "etc", "home", "proc", "root", "run", "sys", "usr", "usr/bin", "var")),
        directory("tmp", 0o1777),
        directory("var/tmp", 0o1777),
        entry("bin/busybox", Path(program).read_bytes(), 0o755),
        *(symlink(f"bin/{command}", "busybox") for command in commands if command != "busybox"),
        symlink("usr/bin/env", "../../bin/busybox"),
        entry("etc/passwd", "root:x:0:0:root:/root:/bin/sh\n"),
        entry("etc/group", "root:x:0:\n"),
    ]


def make_image(
    layout: Path,
    layers: Iterable[Iterable[Entry]] = (),
    config: Mapping[str, Any] | None = None,
    architecture: str = ARCHITECTURE,
) -> Path:
    """Write an OCI layout with the tag `latest`: busybox, then `layers`. `config` has Env, Cmd and so on."""
    descriptors, contents = [], []
    for entries in itertools.chain([busybox_layer()], layers):
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as tar:
            for info, data in entries:
                tar.addfile(info, io.BytesIO(data))
        contents.append("sha256:" + hashlib.sha256(buffer.getvalue()).hexdigest())
        descriptors.append(add_blob(layout, "layer.v1.tar+gzip", gzip.compress(buffer.getvalue(), 1, mtime=0)))
    settings = {
        "architecture": architecture,
        "os": "linux",
        "config": {"Env": ["PATH=/usr/local/bin:/usr/bin:/bin"], "Cmd": ["/bin/sh"], **(config or {})},
        "rootfs": {"type": "layers", "diff_ids": contents},
    }
    manifest = {
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": add_blob(layout, "config.v1+json", json.dumps(settings).encode()),
        "layers": descriptors,
    }
    tag_as_latest(layout, add_blob(layout, "manifest.v1+json", json.dumps(manifest).encode()))
    return layout


def add_blob(layout: Path, kind: str, data: bytes) -> dict[str, Any]:
    digest = hashlib.sha256(data).hexdigest()
    (layout / "blobs/sha256").mkdir(parents=True, exist_ok=True)
    (layout / "blobs/sha256" / digest).write_bytes(data)
    return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{digest}", "size": len(data)}


def tag_as_latest(layout: Path, descriptor: Mapping[str, Any]) -> None:
    tagged = {**descriptor, "annotations": {"org.opencontainers.image.ref.name": "latest"}}
    (layout / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [tagged]}))
    (layout / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
