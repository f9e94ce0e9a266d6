"""The program that a proof job runs. It travels as text to `python3 -c`, so it imports nothing of ours.

It reports on one line what it could open, then holds its GPU until its input ends.
"""

from __future__ import annotations

import ctypes
import errno
import json
import os
import sys

MARK = "gpuyard-probe "


def try_open(path: str) -> str:
    try:
        os.close(os.open(path, os.O_RDWR | os.O_NONBLOCK))
    except OSError as error:
        return errno.errorcode.get(error.errno or 0, "EUNKNOWN")
    return "open"


def try_cuda() -> dict[str, object]:
    """Create a context on the first visible GPU, through the driver's own library."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        return {"error": f"the driver's library does not load: {error}"}
    count, device, context = ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    uuid = ctypes.create_string_buffer(16)
    # Only the second version gives a MIG instance's UUID instead of its card's.
    get_uuid = "cuDeviceGetUuid_v2" if hasattr(cuda, "cuDeviceGetUuid_v2") else "cuDeviceGetUuid"
    calls: list[tuple[str, tuple[object, ...]]] = [
        ("cuInit", (0,)),
        ("cuDeviceGetCount", (ctypes.byref(count),)),
        ("cuDeviceGet", (ctypes.byref(device), 0)),
        (get_uuid, (uuid, device)),
        ("cuDevicePrimaryCtxRetain", (ctypes.byref(context), device)),
    ]
    for name, arguments in calls:
        status = getattr(cuda, name)(*arguments)
        if status:
            text = ctypes.c_char_p()
            cuda.cuGetErrorName(status, ctypes.byref(text))
            return {"error": f"{name} gave {(text.value or b'error').decode()} ({status})"}
    return {"count": count.value, "uuid": uuid.raw.hex()}


def main() -> None:
    request = json.loads(sys.argv[1])
    report = {
        "job": os.environ.get("SLURM_JOB_ID"),
        "uid": os.getuid(),
        "devices": {path: try_open(path) for path in request["devices"]},
        "cuda": try_cuda() if request["cuda"] else None,
    }
    print(MARK + json.dumps(report), flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
