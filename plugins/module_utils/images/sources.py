"""The places that an image comes from, behind one interface."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Protocol

from ..common.errors import GpuyardError
from ..common.process import run
from .archive import TAG, Archived, lay_out, read_archive
from .credentials import Credentials
from .janitor import remove
from .manifests import MALFORMED, Contents, read_contents
from .record import Record
from .reference import DOCKER_HUB, ENGINES, Reference
from .registry import Registry
from .workspace import Workspace, written


class Source(Protocol):
    """Once `identify` has given a digest, all else is about that digest, however the name moves on."""

    stamp: str

    def identify(self, known: Record | None) -> str: ...

    @property
    def contents(self) -> Contents: ...

    def copy(self, work: Workspace, layout: Path) -> None:
        """Write an OCI folder, with the image tagged TAG."""

    def for_enroot(self, work: Workspace) -> tuple[str, dict[str, str]]:
        """Return the URI and the environment for `enroot import`."""

    def for_apptainer(self, work: Workspace, layout: Path) -> tuple[list[str], bytes, Credentials | None]:
        """Return Apptainer's options with the URI last, the image's configuration, and the login.

        `layout` is a path that this may use for temporary files.
        """


class InRegistry:
    stamp = ""

    def __init__(self, reference: Reference, architecture: str, credentials: Credentials | None, http: bool) -> None:
        self._reference = reference
        self._architecture = architecture
        self._credentials = credentials
        self._registry = Registry(reference, credentials, http)
        self._host = "docker.io" if reference.registry == DOCKER_HUB else reference.registry
        self._digest = ""

    def identify(self, known: Record | None) -> str:
        self._digest = self._reference.digest or self._registry.digest_of_tag()
        return self._digest

    @cached_property
    def contents(self) -> Contents:
        registry = self._registry
        return read_contents(self._digest, self._architecture, registry.manifest, registry.blob, str(self._reference))

    def copy(self, work: Workspace, layout: Path) -> None:
        logins = {self._host: {"auth": self._credentials.basic}} if self._credentials else {}
        auth_file = work.write_secret("auth.json", json.dumps({"auths": logins}))
        options = [f"--src-authfile={auth_file}", "--retry-times=3"]
        if self._registry.plain_http:
            options.append("--src-tls-verify=false")
        pinned = f"docker://{self._host}/{self._reference.name}@{self.contents.manifest}"
        _skopeo(work, "Downloading", pinned, layout, self.contents, options)
        auth_file.unlink()

    def for_enroot(self, work: Workspace) -> tuple[str, dict[str, str]]:
        registry = self._reference.registry
        lines = []
        if self._credentials:
            user, password = self._credentials.user, self._credentials.password
            if re.search(r'\s|^["$]', password) or re.search(r"\s", user):
                raise GpuyardError(
                    "enroot's credentials file cannot hold a space, or a password that starts with $ or \"."
                )
            hosts = dict.fromkeys([registry.partition(":")[0], self._registry.login_host])
            lines = [f"machine {host} login {user} password {password}\n" for host in hosts]
        work.write_secret(".credentials", "".join(lines))
        env = {"ENROOT_CONFIG_PATH": str(work.scratch), "ENROOT_ALLOW_HTTP": "y" if self._registry.plain_http else "n"}
        # enroot 3 knows no @digest, but every release passes a digest in the tag's place on to the registry.
        return f"docker://{registry}#{self._reference.name}:{self.contents.manifest}", env

    def for_apptainer(self, work: Workspace, layout: Path) -> tuple[list[str], bytes, Credentials | None]:
        options = ["--no-https"] if self._registry.plain_http else []
        uri = f"docker://{self._host}/{self._reference.name}@{self.contents.manifest}"
        return [*options, uri], self._registry.blob(self.contents.blobs[0]), self._credentials


class InArchive:
    def __init__(self, path: Path, tag: str, architecture: str) -> None:
        self.stamp = ""
        self._path = path
        self._tag = tag
        self._architecture = architecture

    def identify(self, known: Record | None) -> str:
        if not self._path.exists():
            raise GpuyardError(f"{self._path} does not exist on {os.uname().nodename}. Check the archive's path.")
        self.stamp = self._stamp_now()
        if known and self.stamp and self.stamp == known.stamp:
            return known.digest
        return self._archived.digest

    @property
    def contents(self) -> Contents:
        return self._archived.contents

    @cached_property
    def _archived(self) -> Archived:
        return read_archive(self._path, self._tag, self._architecture)

    def copy(self, work: Workspace, layout: Path) -> None:
        work.progress("Reading the layers")
        ours = work.scratch / "archive" if self.contents.zstd else layout
        lay_out(self._path, self._archived, ours)
        if ours != layout:
            _skopeo(work, "Converting", f"oci:{ours}:{TAG}", layout, self.contents, [])
            remove([ours])
        self._check_unchanged()

    def for_apptainer(self, work: Workspace, layout: Path) -> tuple[list[str], bytes, Credentials | None]:
        work.progress("Reading the layers")
        lay_out(self._path, self._archived, layout)
        self._check_unchanged()
        return [f"oci:{layout}"], self._archived.config, None

    def _check_unchanged(self) -> None:
        if self.stamp and self.stamp != self._stamp_now():
            raise GpuyardError(f"{self._path} changed while it was read. Try again when it is complete.")

    def for_enroot(self, work: Workspace) -> tuple[str, dict[str, str]]:
        raise GpuyardError("enroot reads no archives.")

    def _stamp_now(self) -> str:
        found = self._path.stat()
        facts = (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns, self._tag[:200])
        return "" if self._path.is_dir() else " ".join(map(str, facts))


class InEngine:
    stamp = ""

    def __init__(self, reference: Reference) -> None:
        self._reference = reference
        self._engine = ENGINES[reference.scheme]

    def identify(self, known: Record | None) -> str:
        return self._inspected[0]

    @property
    def contents(self) -> Contents:
        return self._inspected[1]

    @cached_property
    def _inspected(self) -> tuple[str, Contents]:
        answer = run([self._engine, "image", "inspect", self._reference.name])
        if not answer.ok:
            raise GpuyardError(
                f"{self._reference}: {answer.complaint}\nThis needs the {self._engine} command, "
                f"and the image in `{self._engine} images`. For one in a registry, write docker://."
            )
        try:
            image = json.loads(answer.stdout)[0]
            contents = Contents(image["Architecture"], int(image["Size"]), compressed=False)
            return "sha256:" + image["Id"].removeprefix("sha256:"), contents
        except MALFORMED:
            raise GpuyardError(f"{self._reference}: `{self._engine} image inspect` gave no id and size.") from None

    def copy(self, work: Workspace, layout: Path) -> None:
        with self._saved(work) as archive:
            archive.copy(work, layout)

    def for_apptainer(self, work: Workspace, layout: Path) -> tuple[list[str], bytes, Credentials | None]:
        with self._saved(work) as archive:
            return archive.for_apptainer(work, layout)

    @contextlib.contextmanager
    def _saved(self, work: Workspace) -> Iterator[InArchive]:
        # skopeo's own client knows neither Docker's contexts nor its newer API.
        saved = work.scratch / "saved.tar"
        command = [self._engine, "save", "-o", str(saved), self._inspected[0]]
        work.run(f"Saving from {self._engine}", command, lambda: written(work.scratch))
        yield InArchive(saved, "", self.contents.architecture)
        saved.unlink()

    def for_enroot(self, work: Workspace) -> tuple[str, dict[str, str]]:
        return f"{self._reference.scheme}://{self._inspected[0]}", {}


def _skopeo(work: Workspace, doing: str, source: str, layout: Path, contents: Contents, options: list[str]) -> None:
    command = ["skopeo", f"--tmpdir={work.scratch}", "copy", "--quiet", "--remove-signatures", *options]
    # umoci 0.4 reads no zstd.
    if contents.zstd:
        command.append("--dest-compress-format=gzip")
    # Its cache is a database in the home folder, which many hosts would write at once over NFS.
    env = {"XDG_DATA_HOME": str(work.scratch)}
    work.run(f"{doing} the layers", [*command, source, f"oci:{layout}:{TAG}"], lambda: written(layout), env)
