"""Pack a program from module_utils into one zipapp, for a host that has Python and nothing of ours."""

import functools
import io
import os
import re
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path

from .application import COLLECTION

_SOURCE = COLLECTION / "plugins/module_utils"
_PACKAGE = "gpuyard_node"
_RELATIVE_IMPORT = re.compile(r"^( *)from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
# The files that a module reads from its own package, as a pattern below its folder.
_DATA = {_SOURCE / "cluster/load_test/kernels.py": "ptx/*.ptx"}


def build(entry: str = "cluster.node.main") -> bytes:
    """Return the archive, without a shebang. The same sources give the same bytes, so a second run changes nothing."""
    members = {"__main__.py": f"from {_PACKAGE}.{entry} import main\n\nraise SystemExit(main())\n"}
    for path in sources_of(entry):
        name = _PACKAGE / path.relative_to(_SOURCE)
        members[name.as_posix()] = path.read_text(encoding="utf-8")
        packages = name.parents[:-1] if path.suffix == ".py" else ()
        members.update({(folder / "__init__.py").as_posix(): "" for folder in packages})
    archive = io.BytesIO()
    # Uncompressed, because compressed bytes differ between builds of zlib.
    with zipfile.ZipFile(archive, "w") as zipped:
        for member in sorted(members):
            zipped.writestr(zipfile.ZipInfo(member), members[member])
    return archive.getvalue()


def sources_of(entry: str) -> set[Path]:
    """Return the files that go into a program's archive."""
    modules = reachable([_SOURCE / f"{entry.replace('.', '/')}.py"], imports_of)
    data = (path.parent.glob(_DATA[path]) for path in modules & _DATA.keys())
    return modules.union(*data)


def reachable(roots: Iterable[Path], neighbours: Callable[[Path], Iterable[Path]]) -> set[Path]:
    """Return `roots` and every file to which `neighbours` leads from them, in any number of steps."""
    found: set[Path] = set()
    waiting = list(roots)
    while waiting:
        path = waiting.pop()
        if path not in found:
            found.add(path)
            waiting += neighbours(path)
    return found


@functools.cache
def imports_of(path: Path) -> dict[Path, bool]:
    """Return the files of a module's relative imports, each with whether it is imported at the top level."""
    found: dict[Path, bool] = {}
    for indent, dots, module, names in _RELATIVE_IMPORT.findall(path.read_text(encoding="utf-8")):
        base = os.path.join(path.parents[len(dots) - 1], *module.split(".")).rstrip("/")
        # A name that is imported from a package may be a module too.
        inside = ["__init__", *re.findall(r"\w+", names)] if os.path.isdir(base) else []
        for file in filter(os.path.isfile, [f"{base}.py", *(f"{base}/{name}.py" for name in inside)]):
            found[Path(file)] = found.get(Path(file), False) or not indent
    return found
