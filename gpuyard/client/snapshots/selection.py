"""Which files a snapshot of a job's Code holds."""

import os
import re
import stat
import subprocess
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.sizes import size_text

from gpuyard.core import units
from gpuyard.core.records import RUN_ID
from gpuyard.core.run import Code
from gpuyard.core.secrets import files as secret_files

LIMIT_VARIABLE = "GPUYARD_SNAPSHOT_LIMIT"
# An editor, a build or another run may be at work in the folder.
GONE = (FileNotFoundError, NotADirectoryError)
WHY_GONE = "it was removed while the snapshot was being taken"
_DEFAULT_LIMIT = "1G"
_CACHES = {
    *("__pycache__", ".cache", ".hypothesis", ".ipynb_checkpoints", ".mypy_cache", ".nox", ".pytest_cache"),
    *(".ruff_cache", ".tox", ".hg", ".svn"),
}
# With the start of a body, also inside a JSON string, so that code which only names the header is not taken for a key.
_PRIVATE_KEY = re.compile(
    rb"-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY( BLOCK)?-----(\s|\\[rn]){1,80}([A-Za-z0-9+/]{40}|[A-Z][A-Za-z-]{1,20}: )"
)
_BLOCK = 1 << 20
# A shorter value, or a user's name, would be found in files that have nothing to do with it.
_SHORTEST_SECRET = 6
_USER_NAME = re.compile(r"(.*_)?USER(_?NAME)?", re.IGNORECASE)


@dataclass
class Snapshot:
    root: Path
    # The size of each file, link and folder, by its path below the root.
    entries: dict[str, int] = field(default_factory=dict)
    # What the user may miss in the copy, and why.
    left_out: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    files: int = 0

    def __str__(self) -> str:
        return f"{self.files:,} file{'s' * (self.files != 1)} ({size_text(sum(self.entries.values()))}) of {self.root}"

    def notes(self) -> list[str]:
        named = [f"The snapshot leaves out {path!r}: {why}." for path, why in sorted(self.left_out.items())]
        return [*_few(named), *_few(self.warnings)]

    def largest(self, count: int = 5) -> str:
        """Name the largest top folders, or a single file where it is most of its folder."""
        sizes: Counter[str] = Counter()
        for path, size in self.entries.items():
            sizes[path.partition("/")[0]] += size
        named = []
        for top, size in sizes.most_common(count):
            inside = (path for path in self.entries if path.partition("/")[0] == top)
            biggest = max(inside, key=self.entries.__getitem__)
            path, size = (biggest, self.entries[biggest]) if self.entries[biggest] * 2 > size else (top, size)
            named.append(f"{path!r} ({size_text(size)})")
        return ", ".join(named)


def take(code: Code, secrets: Mapping[str, str], own_folders: Sequence[Path] = ()) -> Snapshot:
    """`secrets` has the values that no file may hold, and `own_folders` are where gpuyard keeps its runs."""
    root = Path(os.path.realpath(os.path.expanduser(code.source)))
    if not root.is_dir():
        raise GpuyardError(f"There is no folder {code.source} to take a snapshot of. Give one that exists.")
    snapshot = Snapshot(root)
    try:
        _Lister(snapshot, code, own_folders).fill()
        _check_size(snapshot)
        _drop_secrets(snapshot, secrets)
    except OSError as error:
        raise GpuyardError(
            f"Cannot read {error.filename} for the snapshot: {error.strerror}. Move it away, or have git ignore it."
        ) from None
    return snapshot


def git_labels(folder: str) -> dict[str, str]:
    """The commit that a folder is at, and whether it differs from it. Nothing outside a work tree."""
    commit = _git(Path(folder), "rev-parse", "--verify", "--quiet", "HEAD")
    if commit.returncode != 0 or _is_ignored(Path(folder)):
        return {}
    # Folders of fetched results are no part of a snapshot.
    paths = [".", f":(exclude,glob)**/{'[0-9]' * 8}-{'[0-9]' * 6}-{'[0-9]' * 3}{'[a-z2-7]' * 5}/**"]
    changes = _git(
        Path(folder), "status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none", *paths
    )
    dirty = changes.returncode != 0 or bool(changes.stdout)
    return {"git_commit": commit.stdout.decode().strip(), "git_dirty": str(dirty).lower()}


class _Lister:
    def __init__(self, snapshot: Snapshot, code: Code, own_folders: Sequence[Path]) -> None:
        self._snapshot = snapshot
        self._root = snapshot.root
        self._keep = [str(PurePosixPath(path)) for path in code.keep]
        self._unwanted = {str(PurePosixPath(path)) for path in code.leave_out}
        self._own: set[str] = set()
        for folder in (Path(os.path.realpath(each)) for each in own_folders):
            if folder == self._root:
                self._own |= {"runs", "work", "images"}
            elif folder.is_relative_to(self._root):
                self._own.add(str(folder.relative_to(self._root)))
        # Whether each path that has been seen is a folder whose content may be copied.
        self._entered = {"": True}

    def fill(self) -> None:
        self._add_tree("")
        for path in self._keep:
            if path == "." or self._add(path):
                self._walk("" if path == "." else path)

    def _add_tree(self, folder: str) -> None:
        paths = self._ask_git(self._root / folder)
        if paths is None:
            self._walk(folder)
            return
        for path in (os.path.join(folder, each) for each in paths):
            # git names a folder only if it is a repository of its own.
            if not self._add(path):
                continue
            if os.path.lexists(self._root / path / ".git"):
                self._add_tree(path)
            elif not self._names_in(path) and path in self._snapshot.entries:
                self._snapshot.warnings.append(
                    f"The submodule {path!r} is empty. `git submodule update --init` fills it."
                )

    def _ask_git(self, folder: Path) -> list[str] | None:
        if not any(os.path.lexists(each / ".git") for each in (folder, *folder.parents)):
            return None
        listed = _git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        if listed.returncode != 0:
            said = listed.stderr.decode(errors="replace").strip().partition("\n")[0]
            self._snapshot.warnings.append(f"git cannot list {folder} ({said}), so what it ignores is copied too.")
            return None
        if not listed.stdout and _is_ignored(folder):
            return None
        return [os.fsdecode(path).rstrip("/") for path in listed.stdout.split(b"\0") if path]

    def _walk(self, top: str) -> None:
        folders = [top]
        while folders:
            folder = folders.pop()
            for name in sorted(self._names_in(folder) - _CACHES):
                if self._add(path := os.path.join(folder, name)):
                    folders.append(path)

    def _names_in(self, folder: str) -> set[str]:
        try:
            return set(os.listdir(self._root / folder))
        except GONE:
            if not folder:
                raise
            self._snapshot.entries.pop(folder, None)
            self._snapshot.left_out[folder] = WHY_GONE
            return set()

    def _add(self, path: str) -> bool:
        """Add a path and the folders above it. Return whether it is a folder to go into."""
        if path not in self._entered:
            # Not below a link: git still lists the files of a folder that a link has replaced.
            self._entered[path] = self._add(os.path.dirname(path)) and self._admit(path)
        return self._entered[path]

    def _admit(self, path: str) -> bool:
        name, full = os.path.basename(path), os.path.join(self._root, path)
        if name == ".git" or path in self._unwanted or atomic.is_draft(name):
            return False
        try:
            found = os.lstat(full)
            link = os.readlink(full) if stat.S_ISLNK(found.st_mode) else ""
        except GONE:
            return False
        if why := self._objection(path, full, found.st_mode):
            self._snapshot.left_out[path] = why
            return False
        if link and os.path.normpath(os.path.join(os.path.dirname(path), link)).partition("/")[0] == "..":
            self._snapshot.warnings.append(f"The link {path!r} leads out of the snapshot, so the job finds it broken.")
        self._snapshot.entries[path] = found.st_size if stat.S_ISREG(found.st_mode) else 0
        self._snapshot.files += not stat.S_ISDIR(found.st_mode)
        return stat.S_ISDIR(found.st_mode)

    def _objection(self, path: str, full: str, mode: int) -> str | None:
        if path in self._own:
            return "gpuyard keeps its runs there"
        if stat.S_ISDIR(mode) and any(os.path.exists(f"{full}/{mark}") for mark in ("pyvenv.cfg", "conda-meta")):
            return "it is a Python environment, which does not work once moved"
        if stat.S_ISDIR(mode) and RUN_ID.fullmatch(os.path.basename(path)):
            return "it is named for a run, as a folder of fetched results is. If the job needs it, rename it"
        if secret_files.is_secret(path, stat.S_ISDIR(mode)):
            return "that name is one for secrets"
        if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            return "it is a socket, a pipe or a device"
        return None


def _check_size(snapshot: Snapshot) -> None:
    try:
        limit = units.mebibytes(os.environ.get(LIMIT_VARIABLE) or _DEFAULT_LIMIT) << 20
    except GpuyardError as error:
        raise GpuyardError(f"{LIMIT_VARIABLE}: {error}") from None
    if sum(snapshot.entries.values()) > limit:
        raise GpuyardError(
            f"The snapshot would hold {snapshot}, and the limit is {size_text(limit)}. "
            f"The largest: {snapshot.largest()}. "
            f"Have git ignore what is not code, move it away, or raise {LIMIT_VARIABLE}."
        )


def _drop_secrets(snapshot: Snapshot, secrets: Mapping[str, str]) -> None:
    wanted = {name: os.fsencode(value.strip()) for name, value in secrets.items() if not _USER_NAME.fullmatch(name)}
    values = {name: value for name, value in wanted.items() if len(value) >= _SHORTEST_SECRET}
    for name in sorted(name for name, value in wanted.items() if value and name not in values):
        snapshot.warnings.append(f"The secret {name} is too short to look for in the snapshot's files.")
    for path in [path for path, size in snapshot.entries.items() if size]:
        try:
            why = next(_secrets_in(snapshot.root / path, values), None)
        except GONE:
            why = WHY_GONE
        if why:
            del snapshot.entries[path]
            snapshot.left_out[path] = why
            snapshot.files -= 1


def _secrets_in(path: Path, values: Mapping[str, bytes]) -> Iterator[str]:
    overlap = max(map(len, values.values()), default=0)
    with open(path, "rb") as file:
        block = file.read(_BLOCK)
        if _PRIVATE_KEY.search(block):
            yield "it holds a private key"
        while values:
            yield from (f"it holds the value of the secret {name}" for name, value in values.items() if value in block)
            if not (more := file.read(_BLOCK)):
                return
            block = block[-overlap:] + more


def _is_ignored(folder: Path) -> bool:
    """Whether an outer repository ignores the whole folder, as one for a home's dotfiles does."""
    return not os.path.lexists(folder / ".git") and _git(folder, "check-ignore", "--quiet", str(folder)).returncode == 0


def _git(folder: Path, *arguments: str) -> "subprocess.CompletedProcess[bytes]":
    # A git hook that submits has these set for its own repository.
    env = {
        name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    argv = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    try:
        return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, env=env)
    except OSError as error:
        return subprocess.CompletedProcess(argv, 127, b"", f"git: {error.strerror}".encode())


def _few(lines: Sequence[str], most: int = 20) -> list[str]:
    return [*lines[:most], f"And {len(lines) - most:,} more like that."] if len(lines) > most else list(lines)
