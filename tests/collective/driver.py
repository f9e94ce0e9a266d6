"""driver.py PROGRAM FAULT PLAN: one rank of several runs, so that torch is imported once, perhaps with a fault."""

import json
import os
import runpy
import sys
import time

path, fault, plan = sys.argv[1:]
program = runpy.run_path(path)
rank = int(os.environ["RANK"])
real_collective = program["Case"].collective


def faulty_collective(case):
    real = real_collective(case)

    def call():
        if fault == "idle":
            return
        if rank == 1 and fault == "hang" and case.count > 256:
            time.sleep(60)
        if rank == 1 and fault == "crash" and case.count > 256:
            os._exit(9)
        real()
        if rank and fault == "corrupt":
            case.received[-rank:] += 1
        if fault == "misplace":
            case.received.copy_(case.received.roll(case.received.numel() // 2))

    return call


program["Case"].collective = faulty_collective
if fault in ("hang", "crash"):
    sys.argv[1:] = json.loads(plan)[0][0].split()
    # The watchdog of the rank that hangs must not end the run before that of the rank that waits for it.
    sys.argv += ["-T", "16"] if rank == 1 else []
    program["main"]()
status = 0
for command, port in json.loads(plan):
    sys.argv[1:], os.environ["MASTER_PORT"] = command.split(), str(port)
    # The program never takes gloo's process group down, so each run needs a process of its own.
    if not os.fork():
        program["main"]()
    status |= os.waitstatus_to_exitcode(os.wait()[1])
os._exit(status)
