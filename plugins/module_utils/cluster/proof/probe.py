"""The program that a proof job runs. It travels as text to `python3 -c`, so it imports nothing of ours.

It reports on one line what it could open. Then it holds its GPU until its input ends, and runs the command that each
line of input gives, which is the load test.
"""

from __future__ import annotations

import ctypes
import errno
import json
import os
import subprocess
import sys

MARK = "gpuyard-probe "


def try_open(path: str) -> str:
    # MIG's capability files are read-only, and the kernel looks at a file's mode before it asks the job's cgroup.
    access = os.O_RDONLY if path.startswith("/dev/nvidia-caps/") else os.O_RDWR
    try:
        os.close(os.open(path, access | os.O_NONBLOCK))
    except OSError as error:
        return errno.errorcode.get(error.errno or 0, "EUNKNOWN")
    return "open"


def try_cuda() -> dict[str, object]:
    """Ask the driver's own library which GPUs it shows. A context would be in the load test's way."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return {"error": f"the driver's library does not load: {error}"}
    count, device = ctypes.c_int(), ctypes.c_int()
    uuid = ctypes.create_string_buffer(16)
    # Only the second version gives a MIG instance's UUID instead of its card's.
    get_uuid = "cuDeviceGetUuid_v2" if hasattr(cuda, "cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
    calls: list[tuple[str, tuple[object, ...]]] = [
        ("cuInit", (0,)),
        ("cuDeviceGetCount", (ctypes.byref(count),)),
        ("cuDeviceGet", (ctypes.byref(device), 0)),
        (get_uuid, (uuid, device)),
    ]
    for name, arguments in calls:
        status = getattr(cuda, name)(*arguments)
        if status:
            text = ctypes.c_char_p()
            cuda.cuGetErrorName(status, ctypes.byref(text))
            return {"error": f"{name} gave {(text.value or b'error').decode()} ({status})"}
    return {"count": count.value, "uuid": uuid.raw.hex()}


def read_text(path: str) -> str:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def run(command: list[str]) -> dict[str, object]:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except OSError as error:
        return {"code": 127, "stdout": "", "stderr": f"{command[0]}: {error.strerror}"}
    return {"code": done.returncode, "stdout": done.stdout[-20000:], "stderr": done.stderr[-1000:]}


def main() -> None:
    request = json.loads(sys.argv[1])
    report = {
        "job": os.environ.get("SLURM_JOB_ID"),
        "uid": os.getuid(),
        "devices": {path: try_open(path) for path in request["devices"]},
        "cuda": try_cuda() if request["cuda"] else None,
        "shared": {path: try_open(path) for path in request["shared"]},
        "health": read_text(request["health"]),
    }
    print(MARK + json.dumps(report), flush=True)
    for line in sys.stdin:
        print(MARK + json.dumps(run(json.loads(line))), flush=True)


if __name__ == "__main__":
    main()
