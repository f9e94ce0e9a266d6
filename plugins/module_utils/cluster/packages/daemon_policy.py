"""Keep daemons from starting while apt installs for gpuyard. One with no slurm.conf would hold it up for minutes."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from ..host import files

POLICY = Path("/usr/sbin/policy-rc.d")
ENV = {"GPUYARD_INSTALLING": "1"}

# A killed run leaves this behind. So it refuses only our own apt, and otherwise answers as the host did before.
_SCRIPT = f"""#!/bin/sh
{files.MARK}
[ -z "$GPUYARD_INSTALLING" ] || exit 101
[ ! -x "$0.before-gpuyard" ] || exec "$0.before-gpuyard" "$@"
# invoke-rc.d puts an action in brackets for a service that is not enabled.
case "$*" in *"("*) exit 101 ;; esac
"""


@contextlib.contextmanager
def no_daemons(path: Path = POLICY) -> Iterator[None]:
    """Keep packages installed with `ENV` from starting daemons. The site's policy comes back even after a kill."""
    kept = path.with_name(f"{path.name}.before-gpuyard")
    if os.path.lexists(path) and files.MARK not in (files.read_text(path) or ""):
        path.replace(kept)
    try:
        files.write(path, _SCRIPT, 0o755)
        yield
    finally:
        path.unlink(missing_ok=True)
        if os.path.lexists(kept):
            kept.replace(path)
