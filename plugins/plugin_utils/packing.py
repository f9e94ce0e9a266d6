"""Pack a program from module_utils into one zipapp, for a host that has Python and nothing of ours."""

import io
import re
import zipfile
from pathlib import Path

_SOURCE = Path(__file__).parents[1] / "module_utils"
_PACKAGE = "gpuyard_node"
_RELATIVE_IMPORT = re.compile(r"^ *from (\.+)([\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
# The files that a module reads from its own package, as a pattern below its folder.
_DATA = {"cluster/load_test/kernels.py": "ptx/*.ptx"}


def build(entry: str = "cluster.node.main") -> bytes:
    """Return the archive, without a shebang. The same sources give the same bytes, so a second run changes nothing."""
    members = {"__main__.py": f"from {_PACKAGE}.{entry} import main\n\nraise SystemExit(main())\n"}
    for path, source in _needed(_SOURCE / f"{entry.replace('.', '/')}.py").items():
        name = _PACKAGE / path.relative_to(_SOURCE)
        members[name.as_posix()] = source
        members.update({(folder / "__init__.py").as_posix(): "" for folder in name.parents[:-1]})
        if pattern := _DATA.get(path.relative_to(_SOURCE).as_posix()):
            for file in path.parent.glob(pattern):
                members[(_PACKAGE / file.relative_to(_SOURCE)).as_posix()] = file.read_text(encoding="utf-8")
    archive = io.BytesIO()
    # Uncompressed, because compressed bytes differ between builds of zlib.
    with zipfile.ZipFile(archive, "w") as zipped:
        for member in sorted(members):
            zipped.writestr(zipfile.ZipInfo(member), members[member])
    return archive.getvalue()


def _needed(entry: Path) -> dict[Path, str]:
    """Return the source of a module and of all that it imports."""
    sources: dict[Path, str] = {}
    waiting = [entry]
    while waiting:
        path = waiting.pop()
        if path in sources or not path.is_file():
            continue
        sources[path] = path.read_text(encoding="utf-8")
        for dots, module, names in _RELATIVE_IMPORT.findall(sources[path]):
            base = path.parents[len(dots) - 1].joinpath(*module.split("."))
            # An imported name may be a module too.
            waiting += [Path(f"{base}.py"), *(base / f"{name}.py" for name in re.findall(r"\w+", names))]
    return sources
