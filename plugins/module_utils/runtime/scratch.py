"""Job scratch. The mount table is read before every step, since a mount can come at any time.

On a file system that other nodes see, removing a folder would take the files of jobs that still run there.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from ..host.files import read_text
from ..host.mounts import LOCAL_TYPES, TABLE, mount_of, read_mounts

if TYPE_CHECKING:
    from ..host.survey import Survey

# Earlier releases emptied scratch at boot with this rule, on any file system.
_OLD_RULE = Path("/etc/tmpfiles.d/gpuyard-scratch.conf")


def with_scratch(survey: Survey, folder: str, table: Path = TABLE, old_rule: Path = _OLD_RULE) -> Survey:
    if not (why := objection(folder, table)):
        return survey
    fault = f"slurm_job_scratch: {why}. Name a folder on the node's own disk, or mount one there."
    if read_text(old_rule):
        fault += f" Until that run, do not reboot the node: {old_rule} would empty scratch under other nodes' jobs."
    return survey.plus(faults=[fault])


def objection(path: str, table: Path = TABLE) -> str:
    """Return why `path`, which need not exist, is no place for scratch. Return "" if it is one."""
    kind = _type_at(path, table)
    # Only now follow links, which would hang on a dead server. That also has the automounter mount the folder.
    if kind in (*LOCAL_TYPES, "autofs"):
        kind = _type_at(os.path.realpath(f"{path}/0").removesuffix("/0"), table)
    if kind in LOCAL_TYPES:
        return ""
    return f"{path} is on {kind}, which is not known to be a local file system ({', '.join(LOCAL_TYPES)})"


def _type_at(path: str, table: Path) -> str:
    mount = mount_of(path, read_mounts(table))
    return mount.type if mount else "a mount that the kernel does not list"
