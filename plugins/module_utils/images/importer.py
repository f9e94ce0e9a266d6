"""Import an image as a .sqsh file, unless the file is that image already."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ..common.errors import GpuyardError
from ..common.sizes import size_text
from .credentials import Credentials, conceal, find_credentials
from .disks import choose_temp, temp_candidates
from .lock import locked
from .methods import DEFAULT_COMPRESSION, usable_methods, with_apptainer, with_enroot, with_skopeo
from .record import Existing, Record, examine, seal
from .reference import ENGINES, Reference, parse_reference
from .settings import Settings, settle
from .sources import InArchive, InEngine, InRegistry, Source
from .workspace import Workspace, sweep, workspace

__all__ = ["WARNING", "Credentials", "Imported", "import_image", "output_path"]

WARNING = "Warning: "


@dataclass(frozen=True)
class Imported:
    """`path` is absolute. `method`, one of METHODS, is what made the file, or in check mode would."""

    path: Path
    digest: str
    changed: bool
    method: str


def import_image(
    uri: str,
    output: Path,
    *,
    credentials: Credentials | None = None,
    progress: Callable[[str], None] = lambda line: None,
    check_mode: bool = False,
    force: bool = False,
    architecture: str | None = None,
    compression: str | None = None,
    method: str | None = None,
    plain_http: bool | None = None,
    temp_dir: Path | None = None,
) -> Imported:
    """`output` is the file, or an existing folder to put it in under enroot's name.

    An option that is None comes from the environment. `progress` gets whole lines; a warning starts with WARNING.
    `force` imports in any case, also over a file that is not ours. Check mode looks the digest up and writes nothing.
    """
    reference = parse_reference(uri)
    settings = settle(reference, architecture, compression, method, plain_http, temp_dir)
    try:
        path = output_path(reference, output)
        if reference.registry and not credentials:
            credentials = find_credentials(reference)
        # A link stays a link, and all names for one file share its lock.
        real = Path(os.path.realpath(path))
        job = _Import(reference, real, settings, credentials, force, lambda line: progress(conceal(line, credentials)))
        return Imported(path, *job.run(check_mode))
    except GpuyardError as error:
        raise GpuyardError(conceal(str(error), credentials)) from None
    except OSError as error:
        problem = f"{error.filename or output}: {error.strerror or error}"
        raise GpuyardError(f"Could not import {reference} to {output}. {problem}.") from None


def output_path(reference: Reference, output: Path) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(output)))
    return path / reference.file_name if os.path.isdir(path) else path


@dataclass(frozen=True)
class _Import:
    reference: Reference
    output: Path
    settings: Settings
    credentials: Credentials | None
    force: bool
    progress: Callable[[str], None]

    def run(self, check_mode: bool) -> tuple[str, bool, str]:
        """Return the digest, whether the file changed, and the method."""
        existing = self._examine()
        source = self._source()
        digest = source.identify(existing.record)
        if existing.record and self._will_do(existing.record, digest):
            return digest, False, existing.record.method
        methods = usable_methods(self.reference, self.settings.method)
        if check_mode:
            self._check_architecture(source)
            return digest, True, methods[0]
        self.output.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(self.output.parent, os.W_OK):
            raise GpuyardError(f"You cannot write in {self.output.parent}. Choose another place for the image.")
        with locked(self.output, self.progress) as turn:
            existing = self._examine()
            if turn.waited or (existing.record and existing.record.digest != digest):
                # The tag may have moved meanwhile, and an older image must not replace a newer one.
                source = self._source()
                digest = source.identify(existing.record)
            if existing.record and self._will_do(existing.record, digest):
                return digest, False, existing.record.method
            self._check_architecture(source)
            self._announce(existing, digest, source)
            given = self.settings.temp_dir
            sweep([given] if given else temp_candidates(), self.output, turn.alone)
            temp = choose_temp(source.contents, self.output.parent, given, self._warn)
            with workspace(temp, self.output, self.progress) as work:
                method = self._build(methods, source, work)
                compression = self._compression(method)
                name, architecture = str(self.reference), self.settings.architecture
                seal(work.image, Record(name, digest, architecture, compression, method, source.stamp))
                self._publish(work.image)
        return digest, True, method

    def _examine(self) -> Existing:
        existing = examine(self.output)
        if existing.foreign and not self.force:
            raise GpuyardError(
                f"{self.output} exists, and gpuyard did not make it. Use it as it is, choose another name, "
                "or replace it with `gpuyard image import --force` (in a playbook, `force: true`)."
            )
        return existing

    def _source(self) -> Source:
        reference, settings = self.reference, self.settings
        if reference.registry:
            return InRegistry(reference, settings.architecture, self.credentials, settings.plain_http)
        if reference.scheme in ENGINES:
            return InEngine(reference)
        path = Path(os.path.realpath(os.path.expanduser(reference.name)))
        if path == self.output:
            raise GpuyardError(f"{path} is both the archive and the output. Choose another name for the image.")
        return InArchive(path, reference.tag, settings.architecture)

    def _will_do(self, record: Record, digest: str) -> bool:
        return record.digest == digest and self.settings.accept(record) and not self.force

    def _check_architecture(self, source: Source) -> None:
        found = source.contents.architecture
        if found != self.settings.architecture:
            raise GpuyardError(
                f"{self.reference} is built for {found}, not {self.settings.architecture}. "
                f"If it is meant for other machines, say so: --arch {found}, or GPUYARD_IMAGE_ARCH={found}."
            )

    def _announce(self, existing: Existing, digest: str, source: Source) -> None:
        self.progress(f"Importing {self.reference} ({digest[:19]}, {size_text(source.contents.size)} of layers)")
        if existing.damaged:
            self._warn(f"{self.output} is cut short or damaged, and will be replaced.")
        elif existing.record:
            self.progress(f"It will replace {existing.record.source} ({existing.record.digest[:19]})")

    def _compression(self, method: str) -> str:
        # The mksquashfs and the kernel of a site with Apptainer may know nothing but gzip.
        return self.settings.compression or ("gzip" if method == "apptainer" else DEFAULT_COMPRESSION)

    def _build(self, methods: list[str], source: Source, work: Workspace) -> str:
        method = next((each for each in methods if each != "enroot"), "")
        if methods[0] == "enroot":
            try:
                with_enroot(source, work, self._compression("enroot"))
                return "enroot"
            except GpuyardError as error:
                if not method:
                    raise GpuyardError(
                        f"{error}\nWithout enroot, the import needs skopeo, umoci and squashfs-tools."
                    ) from None
                self._warn(f"Using {method} instead. {error}")
        make = with_skopeo if method == "skopeo" else with_apptainer
        make(source, work, self._compression(method), str(self.reference), self._warn)
        return method

    def _publish(self, image: Path) -> None:
        # Someone's own file may have appeared meanwhile.
        self._examine()
        # The new folder shows the user's umask, which cannot be read without changing it.
        mode = self.output.stat().st_mode if self.output.exists() else image.parent.stat().st_mode & 0o666
        if stat.S_IMODE(mode) != stat.S_IMODE(image.stat().st_mode):
            image.chmod(stat.S_IMODE(mode))
        image.replace(self.output)

    def _warn(self, text: str) -> None:
        self.progress(WARNING + text)
