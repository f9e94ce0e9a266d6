"""Runs between torchrun and each worker of a job with checkpoints, in the user's Python (3.8 or newer).

When one worker fails, torchrun ends the others. So after the checkpoint signal a worker's failure is held back until
all have ended, on every node, and none is cut short while it saves. The exit code itself is passed on unchanged.
"""

from __future__ import annotations

import contextlib
import glob
import os
import signal
import subprocess
import sys
import time


def main(program: list[str]) -> None:
    name, patience = os.environ["GPUYARD_CHECKPOINT"].split(":")
    checkpoint = signal.Signals["SIG" + name]
    received: set[int] = set()
    # torchrun signals the whole process group, so the worker gets these too.
    for number in (checkpoint, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, lambda number, _: received.add(number))
    attempt = "-".join(os.environ.get("GPUYARD_" + part, "") for part in ("JOB_ID", "ARRAY_INDEX", "ATTEMPT"))
    marks = os.path.join(os.environ["GPUYARD_OUTPUT"], f".running-{attempt}-")
    mark = marks + os.environ["RANK"]
    open(mark, "w").close()
    try:
        code = subprocess.call(
            program[1:] if program[0] == "--no-python" else [sys.executable, "-u", *program],
            preexec_fn=lambda: signal.signal(checkpoint, signal.SIG_IGN),
        )
    except OSError as error:
        sys.exit(f"gpuyard: the worker cannot start: {error}")
    finally:
        with contextlib.suppress(OSError):
            os.remove(mark)
    deadline = time.monotonic() + int(patience)
    while code and received == {checkpoint} and time.monotonic() < deadline and glob.glob(glob.escape(marks) + "*"):
        time.sleep(0.2)
    if code < 0:
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code)


if __name__ == "__main__":
    main(sys.argv[1:])
