"""A host's name, and the cluster's block in /etc/hosts."""

from __future__ import annotations

import re
import socket
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ..common.errors import GpuyardError
from ..slurm.hostlist import compress
from .host import survey
from .host.change import SLURM_UNITS, Change, active, read
from .host.files import MARK

_HOSTS = Path("/etc/hosts")
_NAME_FILE = Path("/etc/hostname")
_CLOUD_SETTING = Path("/etc/cloud/cloud.cfg.d/99-gpuyard.cfg")
_BEGIN, _END = "# BEGIN gpuyard: rewritten by site.yml", "# END gpuyard"
_WAS, _REST = "# before gpuyard: ", " # kept by gpuyard"
_OWN_IN_TEMPLATE = ("{{fqdn}}", "{{hostname}}")


def set_up(change: Change, name: str, hostname: str, table: Mapping[str, Sequence[str]]) -> None:
    """`hostname` is the short name that the plan expects, and `table` has each address's names."""
    if _short_name() != hostname:
        if survey.runs_jobs() or active(*SLURM_UNITS):
            raise GpuyardError(f'Slurm has started here meanwhile, so the host was not renamed to "{name}". Run again.')
        change.changed = True
        if not change.check_mode:
            socket.sethostname(name)
    if hostname == name.partition(".")[0] and not survey.in_container():
        if (read(_NAME_FILE) or "").strip().partition(".")[0] != hostname:
            change.put(_NAME_FILE, f"{name}\n")
        if _CLOUD_SETTING.parent.is_dir():
            change.put(_CLOUD_SETTING, f"{MARK}\npreserve_hostname: true\n")
    text, disputed = with_block(read(_HOSTS) or "", table)
    change.put(_HOSTS, text)
    if disputed:
        change.notes.append(f"/etc/hosts gives {compress(disputed)} another address than the inventory. That stays.")
    own = _OWN_IN_TEMPLATE if any(hostname in names for names in table.values()) else ()
    for template in _cloud_templates(text):
        change.put(template, with_block(read(template) or "", table, own)[0])


def undo(change: Change) -> None:
    text = read(_HOSTS) or ""
    for path in (_HOSTS, *_cloud_templates(text)):
        change.put(path, without_block(read(path) or ""))


def with_block(text: str, table: Mapping[str, Sequence[str]], own: Collection[str] = ()) -> tuple[str, list[str]]:
    """Return the new file, and the names to which the site's own lines give another address."""
    address_of = {name: address for address, names in table.items() for name in names}
    lines, disputed = [], set()
    full_names: dict[str, list[str]] = {}
    for line in _lines(without_block(text)):
        address, *names = line.partition("#")[0].split() or [""]
        ours = [name for name in names if name in address_of or name in own]
        if ours and (address.startswith("127.") or address == "::1"):
            # Debian's 127.0.1.1: a daemon that looks its own name up would tell others to call it there.
            full = [name for name in names if name not in ours and name.partition(".")[0] in ours]
            for name in full:
                full_names.setdefault(address_of[name.partition(".")[0]], []).append(name)
            rest = [name for name in names if name not in ours and name not in full]
            lines += [_WAS + line, *([" ".join([address, *rest]) + _REST] if rest else [])]
            continue
        lines.append(line)
        rivals = (name for name in ours if name in address_of and (":" in address) == (":" in address_of[name]))
        disputed |= {name for name in rivals if address_of[name] != address}
    block = _block(table, full_names, disputed)
    return "".join(f"{line}\n" for line in (*lines, _BEGIN, *block, _END)), sorted(disputed)


def _block(table: Mapping[str, Sequence[str]], full_names: Mapping[str, list[str]], disputed: set[str]) -> list[str]:
    block = []
    for address, given in table.items():
        # The full name comes first, so that `hostname -f` answers as before.
        names = [name for name in dict.fromkeys([*full_names.get(address, ()), *given]) if name not in disputed]
        block += [" ".join([address, *names])] if names else []
    return block


def without_block(text: str) -> str:
    lines = _lines(text)
    while _BEGIN in lines:
        start = lines.index(_BEGIN)
        if _END not in lines[start:]:
            raise GpuyardError(f'/etc/hosts: "{_BEGIN}" has no "{_END}" after it. Put that line back.')
        del lines[start : lines.index(_END, start) + 1]
    return "".join(f"{line.removeprefix(_WAS)}\n" for line in lines if not line.endswith(_REST))


def _lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []


def _short_name() -> str:
    return socket.gethostname().partition(".")[0]


def _cloud_templates(hosts: str) -> list[Path]:
    """With manage_etc_hosts, cloud-init rewrites the file at each boot, from the template that its header names."""
    named = dict.fromkeys(re.findall(r"/etc/cloud/templates/hosts\.[\w.]*tmpl", hosts))
    return [path for path in map(Path, named) if path.is_file()]
