"""What the copy of the code leaves out, and how a job still reaches it where the target has it."""

import json
import os
import stat
import subprocess
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.backends import capabilities
from gpuyard.core import own_folder, shell
from gpuyard.core.run import Code, Target
from gpuyard.core.secrets import files
from gpuyard.formats.experiments.experiment import COPY_FILE
from gpuyard.formats.experiments.read.spec import Spec
from gpuyard.log import logger

_MOST_FILES = 5_000
_MOST_LINKS = 200
_CODE_SUFFIXES = (".py", ".sh")
_JUNK = ("__pycache__", ".pyc", "_cache", ".DS_Store", ".hypothesis", ".ipynb_checkpoints")
# A trial's own results, where the experiment_dir has no place in its copy of the code.
_SPARE_RESULTS = "gpuyard_output"


@dataclass(frozen=True)
class Layout:
    code: Code
    # Shell lines: the variables that task.sh reads, and what gives a job the paths that the copy lacks.
    variables: str
    links: tuple[str, ...]
    notes: tuple[str, ...]
    # Where in its copy each trial has results of its own. None if they are meant to share the run's.
    own_results: str | None


def layout(spec: Spec, target: Target, contained: bool) -> Layout:
    steps = [step for step in (spec.pre, spec.train, spec.post) if step]
    needed = [*spec.configs, *(path for step in steps for path in (step.script, step.vm.install) if path)]
    results, named = _results(spec), spec.shared_paths or ()
    shared = [path for path in named if not (spec.root / path).is_relative_to(spec.experiment_dir)]
    ours = [*needed, results] if results else needed
    earlier = list(_earlier_results(spec, needed))
    listed = set(_ignored(spec.root, [*ours, *shared])) - set(earlier)
    ignored = sorted(listed, key=lambda path: (not os.path.isdir(spec.root / path), path.count("/"), path))
    sees_files = capabilities(target.backend).host_files and not contained
    remote = spec.remote_dir if sees_files and target.host else None
    staying = list(_staying(spec.root, [*ours, *shared], ignored, bool(target.host))) if sees_files else []
    outside = [*staying, *ignored] if sees_files else []
    tools = [path for path in outside if _is_for_tools(spec.root, path)]
    # With remote_exec_dir it is the cluster's files that count, which only a job can measure.
    measured = [] if remote else ignored if target.host and sees_files else outside
    large = [path for path in measured if path not in tools and _is_large(spec.root, path)]
    borrowed = [path for path in outside if path not in tools and path not in large]
    unasked = [path for path in large if not PurePosixPath(path).name.startswith(".")]
    if unasked and spec.shared_paths is None and not target.host:
        raise GpuyardError(_choose(spec, unasked))

    links = [_results_link(results)] if results else []
    if sees_files and (linked := [*shared, *(*tools, *earlier)[:_MOST_LINKS]]):
        links.append(f'for path in {shell.words(linked)}; do reach "$path"; done')
    if borrowed:
        links.append(f'for path in {shell.words(borrowed[:_MOST_LINKS])}; do borrow "$path" || exit; done')
    if remote:
        links.append('for path in "$_origin"/*/; do path=${path%/}; borrow "${path##*/}" || exit; done')

    notes = [f"All jobs share {', '.join(shared)}, and what they write there is not fetched."] if shared else []
    if len(shared) < len(named):
        notes.append(f"All trials share {results}, so each has to write files of its own there.")
    if unreached := borrowed[_MOST_LINKS:]:
        logger.warning(f"the jobs do not get {len(unreached):,} paths that git ignores, from {unreached[0]} on.")
    if spec.remote_dir and not remote:
        logger.warning("remote_exec_dir has no effect here: it names data on a cluster that is reached by SSH.")
    folders = [path for path in ignored if not path.startswith(".") and os.path.isdir(spec.root / path)]
    if folders and (not sees_files or (target.host and not remote)):
        advice = " If the jobs need it, name its parent on the cluster in remote_exec_dir." * sees_files
        notes.append(f"Not sent along, since git ignores it: {', '.join(folders[:5])}.{advice}")
    elif large:
        notes.append(f"The jobs do not get what is too large to copy and not in shared_paths: {', '.join(large[:5])}.")
    left_out = (*filter(None, [results]), *earlier, *((*staying, *shared) if sees_files and not target.host else ()))
    code = Code(str(spec.root), leave_out=left_out, keep=tuple(dict.fromkeys(needed)))
    lines = "".join(f"./{path}\n" for path in shared)
    origin = f" _origin={shell.path(remote or str(spec.root))}" * sees_files
    variables = f"most_files={_MOST_FILES} spare_results={_SPARE_RESULTS} _linked={shell.word(lines)}{origin}"
    own_results = (results or _SPARE_RESULTS) if len(shared) == len(named) else None
    return Layout(code, variables, tuple(links), tuple(notes), own_results)


def _choose(spec: Spec, large: Sequence[str]) -> str:
    return (
        f"{spec.file.name}: each trial works in its own copy of {spec.root}, and these are too large to copy (over "
        f"{own_folder.MOST_BYTES >> 20} MiB or {_MOST_FILES:,} files): {', '.join(large[:10])}. Under meta_job_args, "
        f"list those that the trials read, as in `shared_paths: {json.dumps(large[:1], ensure_ascii=False)}`, or write "
        "`shared_paths: []` for none. All trials get the original of what is listed, so list none that they write "
        "their results to."
    )


def _is_for_tools(root: Path, path: str) -> bool:
    """Whether the path must not be copied: a Python environment, or a file of secrets."""
    is_environment = any(os.path.exists(root / path / mark) for mark in ("pyvenv.cfg", "conda-meta"))
    return is_environment or files.is_secret(path, os.path.isdir(root / path))


def _results_link(path: str) -> str:
    link, parent = shell.word(f"./{path}"), shell.word(f"./{PurePosixPath(path).parent}")
    is_there = f'[ {link} -ef "$GPUYARD_OUTPUT" ]'
    return f'{is_there} || {{ mkdir -p {parent} && ln -sfn "$GPUYARD_OUTPUT" {link}; }} || {is_there} || exit'


def _holds(folder: str, paths: Sequence[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder}/") for path in paths)


def _results(spec: Spec) -> str | None:
    """The experiment_dir's path in the copy, where a link to the job's output can take its place."""
    if not spec.experiment_dir.is_relative_to(spec.root):
        return None
    path = spec.experiment_dir.relative_to(spec.root)
    # Below a link, ours would be made in the user's own folder.
    if any((spec.root / parent).is_symlink() for parent in path.parents[:-1]):
        return None
    return str(path)


def _earlier_results(spec: Spec, needed: Sequence[str]) -> Iterator[str]:
    """Other experiments' folders beside this one's, or beside those above it."""
    for parent in spec.experiment_dir.parents:
        if parent.is_relative_to(spec.root) and not parent.is_symlink():
            for marker in sorted(parent.glob(f"*/{COPY_FILE}")):
                path = str(marker.parent.relative_to(spec.root))
                has_code = any(name.endswith(_CODE_SUFFIXES) for name in os.listdir(marker.parent))
                if not (spec.experiment_dir.is_relative_to(marker.parent) or _holds(path, needed) or has_code):
                    yield path


def _ignored(root: Path, ours: Sequence[str]) -> Iterator[str]:
    """The topmost paths that git ignores. A folder above one of `ours` stands for what else it holds."""
    if not any(os.path.lexists(each / ".git") for each in (root, *root.parents)):
        return
    argv = ["git", "-C", str(root), "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    try:
        listed = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True).stdout
    except OSError:
        return
    paths = {os.fsdecode(path).rstrip("/") for path in listed.split(b"\0")} - {"", "."}
    waiting = [path for path in paths if not paths.intersection(map(str, PurePosixPath(path).parents))]
    while waiting:
        path = waiting.pop()
        if path in ours or path.endswith(_JUNK):
            continue
        if not _holds(path, ours):
            yield path
        elif os.path.isdir(root / path) and not os.path.islink(root / path):
            waiting += [f"{path}/{name}" for name in os.listdir(root / path)]


def _staying(root: Path, ours: Sequence[str], ignored: Sequence[str], only_links: bool) -> Iterator[str]:
    """The folder's entries that are no part of the code: links that lead out of it, and what is large."""
    skipped = set(ignored)
    for name in sorted(os.listdir(root)):
        if name.startswith(".") or name in skipped or _holds(name, ours):
            continue
        if os.path.islink(root / name):
            if not Path(os.path.realpath(root / name)).is_relative_to(root):
                yield name
        elif not only_links and _is_large(root, name, skipped, unless_code=True):
            yield name


def _is_large(root: Path, top: str, skipped: Collection[str] = (), unless_code: bool = False) -> bool:
    """Whether a path is too large to copy. It counts as `du` does, and stops as soon as it knows."""
    size, paths = 0, [top]
    for path in paths:
        try:
            found = os.stat(root / path, follow_symlinks=path == top)
            names = os.listdir(root / path) if stat.S_ISDIR(found.st_mode) else []
        except OSError:
            continue
        if unless_code and any(name.endswith(_CODE_SUFFIXES) for name in (path, *names)):
            return False
        paths += [below for name in names if (below := f"{path}/{name}") not in skipped]
        size += max(found.st_size, found.st_blocks * 512)
        if size > own_folder.MOST_BYTES or len(paths) > _MOST_FILES:
            return True
    return False
