"""The files of the collection that set up a host. Its roles run again when one of them changes, and only then.

They are found by reading, so there is no list to keep: tasks name roles, actions, modules and programs, an action
names the modules that it calls, and Python files import others.
"""

import functools
import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from .. import packing
from ..application import COLLECTION
from .features.registry import FEATURES
from .settings import HostSettings

_ROLES, _PLUGINS = COLLECTION / "roles", COLLECTION / "plugins"
# All that a visit runs starts from this file.
_VISIT = _ROLES / "slurm_cluster/tasks/prepare.yml"
_INSPECT = [_PLUGINS / "action/_inspect.py", _PLUGINS / "modules/_inspect.py"]
_ACTIONS_BASE = _PLUGINS / "plugin_utils/cluster/playbook/base.py"
# These fill the variables that the roles read. What they import is left out, since it only reads hosts and variables:
# that happens in every run, and its results are compared by `hosts_to_prepare`.
_VARIABLES = [*_INSPECT, _ROLES / "slurm_cluster/vars/main.yml", _PLUGINS / "plugin_utils/cluster/preparation.py"]

_COLLECTION_NAME = re.compile(r"gpuyard\.cluster\.(\w+)")
_TASK_FILE = re.compile(r"_tasks: \"?(\w+\.yml)")
_PROGRAM = re.compile(r"^ +entry: ([\w.]+)$", re.MULTILINE)
_CALLED_MODULE = re.compile(r"\.call\(\s*\"(\w+)\"")


def code_digest(groups: Sequence[str], settings: HostSettings) -> str:
    """Return the digest of the code that sets up a host in these groups, with these settings."""
    optional = {"containers": settings.containers, "tcpx": settings.tcpx}
    on = [*settings.features, *(name for name, value in optional.items() if value)]
    return _digest(frozenset([*on, *(f"slurm_{group}" for group in groups)]), frozenset([*FEATURES, *optional]))


@functools.cache
def _digest(roles: frozenset[str], optional: frozenset[str]) -> str:
    sources = sources_of(roles, off=optional - roles)
    return hashlib.sha256(b"".join(sorted(map(_digest_of_file, sources)))).hexdigest()[:16]


def sources_of(roles: Iterable[str], off: frozenset[str]) -> set[Path]:
    """Return the files that a visit uses. It runs `roles`, and each role that its tasks name unless that is `off`."""

    def used_by(path: Path) -> Iterable[Path]:
        if path.suffix == ".yml":
            return (file for name in _names_in(path) if name not in off for file in _files_named(name, path))
        if path.suffix != ".py" or path in (_ACTIONS_BASE, *_VARIABLES):
            return ()
        # A feature that is imported inside a function runs only where it is on.
        imports = (file for file, at_top in packing.imports_of(path).items() if at_top or _feature_of(file) not in off)
        return (*imports, *_modules_called_by(path))

    roots = [_VISIT, *_VARIABLES, *(file for role in roles for file in _files_of_role(role))]
    found = packing.reachable(roots, used_by)
    programs = {entry for path in found if path.suffix == ".yml" for entry in _PROGRAM.findall(_text(path))}
    return found.union(*map(packing.sources_of, programs))


def _names_in(tasks: Path) -> list[str]:
    return [*_COLLECTION_NAME.findall(_text(tasks)), *_TASK_FILE.findall(_text(tasks))]


def _files_named(name: str, tasks: Path) -> Iterator[Path]:
    """Yield the files of the role, action, module or task file that `tasks` names."""
    yield from _files_of_role(name)
    candidates = (_PLUGINS / f"action/{name}.py", _PLUGINS / f"modules/{name}.py", tasks.with_name(name))
    yield from filter(Path.is_file, candidates)


@functools.cache
def _files_of_role(name: str) -> list[Path]:
    return [path for path in (_ROLES / name).rglob("*") if path.is_file()]


@functools.cache
def _modules_called_by(path: Path) -> list[Path]:
    called = (_PLUGINS / f"modules/{name}.py" for name in _CALLED_MODULE.findall(_text(path)))
    return list(filter(Path.is_file, called))


def _feature_of(path: Path) -> str:
    """Return NAME for module_utils/cluster/NAME.py and for the files in a folder of that name."""
    return re.split("[/.]", path.as_posix().partition("/module_utils/cluster/")[2])[0]


@functools.cache
def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8")


@functools.cache
def _digest_of_file(path: Path) -> bytes:
    return hashlib.sha256(bytes(path.relative_to(COLLECTION)) + b"\0" + path.read_bytes()).digest()
