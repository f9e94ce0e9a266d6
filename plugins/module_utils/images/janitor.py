"""Cleaning up that also happens when this process is killed."""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, cast

# Standard input ends when its writer does, by whatever cause. Its last line is the running tool, or empty.
_SCRIPT = """
trap '' HUP INT TERM
while read -r line; do group=$line; done
if [ -n "$group" ]; then
    kill -s KILL -- "-$group"
    for _ in 1 2 3 4 5 6 7 8 9 10; do kill -s 0 -- "-$group" || break; sleep 0.1; done
fi
for path do
    rm -rf -- "$path" || { [ ! -h "$path" ] && chmod -R u+rwX -- "$path" && rm -rf -- "$path"; }
done
"""


@contextlib.contextmanager
def janitor(paths: Sequence[Path], locks: Sequence[int] = ()) -> Iterator[Callable[[int | None], None]]:
    """Remove `paths` at the end, and keep the files `locks` open until then.

    Yields a function to tell it which process group is writing there, to be stopped first.
    """
    child = subprocess.Popen(
        ["/bin/sh", "-c", _SCRIPT, "gpuyard-clean-up", *map(str, paths)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.pathsep.join([os.defpath, *os.get_exec_path()])},
        pass_fds=locks,
        start_new_session=True,
        bufsize=0,
    )

    def watch(group: int | None) -> None:
        cast(IO[bytes], child.stdin).write(f"{group or ''}\n".encode())

    try:
        yield watch
    finally:
        child.communicate()


def remove(paths: Sequence[Path]) -> None:
    """Remove `paths`, even where their permissions forbid it. Other users' files stay."""
    if paths:
        with janitor(paths):
            pass
