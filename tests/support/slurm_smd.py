"""Stand-ins for SchedMD's packages, made of the Debian Slurm that a lab node has.

The files and the running daemons stay as they are. Only dpkg's database changes: it knows the files as slurm-smd,
slurm-smd-client and so on, with the Conflicts of Slurm's debian/control. So `apt-get install slurmd` would remove them.

    as_slurm_smd(lab, "controller")
    try: ...
    finally: as_debians(lab, "controller")

This file is also the program that runs on the node.
"""

import json
import re
import shlex
import sys
from pathlib import Path

STATUS = Path("/var/lib/dpkg/status")
INFO = Path("/var/lib/dpkg/info")
SAVED = Path("/var/lib/dpkg/debians-slurm")

# Each of these conflicts with the Debian package that it replaces. slurm-smd has the library and all plugins.
RENAMED = ("slurm-client", "slurmctld", "slurmd", "slurmdbd", "libpam-slurm-adopt")
PLUGINS = ("elasticsearch", "hdf5", "influxdb", "jwt", "mysql", "rrd", "rsmi")
BASE_CONFLICTS = (
    *("slurm-wlm", "slurm-wlm-basic-plugins", "slurm-wlm-emulator", "slurm-wlm-ipmi-plugins", "slurm-wlm-plugins"),
    *(f"slurm-wlm-{name}-plugin" for name in PLUGINS),
)


def as_slurm_smd(lab, node):
    """Make dpkg know the node's Slurm as SchedMD's packages. `lab` needs only a `run(node, command)`."""
    _on_node(lab, node, "rename")


def as_debians(lab, node):
    """Undo `as_slurm_smd`. Other packages that were installed since then stay."""
    _on_node(lab, node, "restore")


def smd_name(debian):
    if debian not in RENAMED:
        return "slurm-smd"
    return "slurm-smd-client" if debian == "slurm-client" else f"slurm-smd-{debian}"


def _on_node(lab, node, action):
    done = lab.run(node, f"python3 -c {shlex.quote(Path(__file__).read_text())} {action} && apt-get check -qq")
    assert done.ok, done.complaint


def _field(stanza, name):
    found = re.search(rf"^{name}:(.*(?:\n .*)*)", stanza, re.M)
    return found[1].strip(" ") if found else ""


def _stanzas():
    return STATUS.read_text().strip("\n").split("\n\n")


def _write(stanzas):
    STATUS.write_text("".join(f"{stanza}\n\n" for stanza in stanzas))


def _info_files(stanza):
    return [path for path in INFO.iterdir() if path.stem.partition(":")[0] == _field(stanza, "Package")]


def _stand_in(name, members):
    version = _field(members[0], "Version").partition("-")[0] + "-1"
    needs = [need.strip() for member in members for need in _field(member, "Depends").split(",")]
    needs = [need for need in needs if need and "slurm" not in need]
    is_base = name == "slurm-smd"
    fields = {
        "Package": name,
        "Status": "install ok installed",
        "Maintainer": "Stand-in <root@localhost>",
        "Architecture": _field(members[0], "Architecture"),
        "Source": "slurm-smd",
        "Version": version,
        "Depends": ", ".join(dict.fromkeys(needs if is_base else [*needs, f"slurm-smd (= {version})"])),
        "Conflicts": ", ".join(BASE_CONFLICTS) if is_base else _field(members[0], "Package"),
        "Conffiles": "".join(_field(member, "Conffiles") for member in members),
        "Description": "stand-in for SchedMD's package",
    }
    return "\n".join(f"{key}: {value}".replace(" \n", "\n") for key, value in fields.items() if value)


def _rename():
    if SAVED.exists():
        return
    stanzas = _stanzas()
    ours = [each for each in stanzas if _field(each, "Source").partition(" ")[0] == "slurm-wlm"]
    groups = {}
    for stanza in ours:
        if _field(stanza, "Status").endswith(" installed"):
            groups.setdefault(smd_name(_field(stanza, "Package")), []).append(stanza)
    assert groups, "this node has none of Debian's Slurm packages"
    SAVED.mkdir()
    (SAVED / "stanzas").write_text(json.dumps(ours))
    for name, members in groups.items():
        paths = [path for member in members for path in _info_files(member)]
        for suffix in (".list", ".md5sums", ".conffiles"):
            lines = [line for path in paths if path.suffix == suffix for line in path.read_text().splitlines(True)]
            if lines:
                (INFO / f"{name}{suffix}").write_text("".join(dict.fromkeys(lines)))
        for path in paths:
            path.rename(SAVED / path.name)
    _write([*(each for each in stanzas if each not in ours), *(_stand_in(*group) for group in groups.items())])


def _restore():
    if not SAVED.exists():
        return
    stanzas, saved = _stanzas(), json.loads((SAVED / "stanzas").read_text())
    stand_ins = [each for each in stanzas if _field(each, "Package").startswith("slurm-smd")]
    for path in [path for stanza in stand_ins for path in _info_files(stanza)]:
        path.unlink()
    (SAVED / "stanzas").unlink()
    for path in SAVED.iterdir():
        path.rename(INFO / path.name)
    SAVED.rmdir()
    names = {_field(each, "Package") for each in (*stand_ins, *saved)}
    _write([*(each for each in stanzas if _field(each, "Package") not in names), *saved])


if __name__ == "__main__":
    {"rename": _rename, "restore": _restore}[sys.argv[1]]()
