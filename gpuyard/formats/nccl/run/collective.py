"""A collective test on torch.distributed that checks its results and prints nccl-tests' table.

Start one process for each rank, with RANK, WORLD_SIZE, LOCAL_RANK, MASTER_ADDR and MASTER_PORT set.
"""

# This file runs alone in the user's image: Python 3.8, torch, and nothing of gpuyard.
from __future__ import annotations

import argparse
import contextlib
import faulthandler
import itertools
import json
import os
import re
import socket
import sys
import threading
import time
import warnings
from datetime import timedelta
from typing import Any, Callable, Iterator, NoReturn

HOST = socket.gethostname().split(".")[0]
ROOTED = ("broadcast", "reduce", "scatter", "gather")
REDUCING = ("all_reduce", "reduce_scatter", "reduce")
# Their size is shared among the ranks.
DIVIDED = ("all_gather", "reduce_scatter", "alltoall", "scatter", "gather")
# torch has only the in-place form of these. The others are measured out of place.
IN_PLACE = ("all_reduce", "broadcast", "reduce")
COLLECTIVES = (*IN_PLACE, *DIVIDED, "sendrecv")
OPS = {"sum": "SUM", "prod": "PRODUCT", "min": "MIN", "max": "MAX"}
# With each type, a bound up to which it holds every whole number exactly.
TYPES = {"int8": 127, "uint8": 255, "half": 2048, "bfloat16": 256}
TYPES.update(dict.fromkeys(("int32", "int64", "float", "double"), 1 << 24))
# Buffers repeat a pattern of this length. It is prime, so a block that lands at another offset does not match.
PERIOD = 8191
GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "SLURM_STEP_GPUS")


def fail(text: str) -> NoReturn:
    print(f"{HOST}: Test failure on rank {os.environ.get('RANK', '?')}: {text}", flush=True)
    # An orderly exit would wait for the other ranks.
    os._exit(1)


warnings.filterwarnings("ignore", "Failed to initialize NumPy")
try:
    import torch
    import torch.distributed as dist
except (ImportError, OSError) as error:
    fail(f"{sys.executable} cannot import torch ({error}). Use an image with PyTorch.")


def byte_count(text: str) -> int:
    found = re.fullmatch(r"(\d+(?:\.\d+)?)([KMG]?)(?:I?B)?", text.upper())
    size = int(float(found[1]) * 1024 ** ("", "K", "M", "G").index(found[2])) if found else 0
    if not size:
        raise argparse.ArgumentTypeError(f'"{text}" is not a size such as 8, 64K, 128M or 8G')
    return size


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("collective", choices=COLLECTIVES, type=lambda name: re.sub("_perf$", "", name))
    add("-b", "--minbytes", type=byte_count, help="first size (32M, or the last size if that is less)")
    add("-e", "--maxbytes", type=byte_count, help="last size (32M, or the first size if that is more)")
    add("-i", "--stepbytes", type=byte_count, default=1 << 20, help="added at each step (1M)")
    add("-f", "--stepfactor", type=int, default=1, help="multiplies at each step, instead")
    add("-n", "--iters", type=int, default=20, help="timed calls for each size (20)")
    add("-w", "--warmup_iters", type=int, default=5, help="calls before those (5)")
    add("-c", "--check", type=int, default=1, help="checked calls for each size (1)")
    add("-o", "--op", choices=[*OPS, "all"], default="sum")
    add("-d", "--datatype", choices=[*TYPES, "all"], default="float")
    add("-r", "--root", type=int, default=0)
    add("-a", "--average", type=int, choices=range(4), default=1, help="time: 0 rank 0's, 1 mean, 2 least, 3 most")
    add("-T", "--timeout", type=int, default=300, help="seconds that any one step may take (300)")
    add("-g", "--ngpus", "-t", "--nthreads", type=int, choices=[1], help="always 1: start a process for each GPU")
    add("--backend", choices=["auto", "nccl", "gloo"], default="auto")
    options = parser.parse_args()
    options.maxbytes = options.maxbytes or max(options.minbytes or 0, 32 << 20)
    options.minbytes = options.minbytes or min(options.maxbytes, 32 << 20)
    if min(options.stepfactor, options.iters, options.timeout) < 1:
        parser.error("-f, -n and -T must be 1 or more")
    if min(options.warmup_iters, options.check, options.root) < 0:
        parser.error("-w, -c and -r cannot be negative")
    if options.minbytes > options.maxbytes:
        parser.error("the first size (-b) is larger than the last (-e)")
    return options


class Watchdog:
    """Ends the process when a step hangs, which a collective does as soon as one rank is gone."""

    def __init__(self, seconds: int) -> None:
        self.seconds = seconds
        self.begin("starting")
        threading.Thread(target=self._watch, daemon=True).start()

    def begin(self, step: str) -> None:
        self.step, self.since = step, time.monotonic()

    def _watch(self) -> None:
        while time.monotonic() < self.since + self.seconds:
            # This fires only if a stuck call holds the interpreter's lock, and so stops this thread too.
            faulthandler.dump_traceback_later(self.seconds + 10, exit=True)
            time.sleep(0.5)
        fail(f"timed out after {self.seconds} s while {self.step}. A rank is gone or stuck; if not, raise -T.")


def choose_device(backend: str) -> Any:
    if backend == "gloo" or not (torch.cuda.is_available() and dist.is_nccl_available()):
        driver = os.path.exists("/proc/driver/nvidia/gpus") or os.path.exists("/sys/class/kfd")
        given = any(os.environ.get(name, "") not in ("", "-1", "NoDevFiles") for name in GPU_VARIABLES)
        if backend == "nccl" or (backend == "auto" and driver and given):
            cpus = "--gpus-per-node 0" if "GPUYARD_RUN_ID" in os.environ else "--backend gloo"
            advice = f"Use a CUDA or ROCm build with the driver in the container, or test the CPUs with {cpus}."
            fail(f"torch {torch.__version__} cannot use the GPUs. {advice}")
        torch.set_num_threads(1)
        return torch.device("cpu")
    count, local = torch.cuda.device_count(), int(os.environ.get("LOCAL_RANK", "0"))
    # A task that is bound to its own GPU sees only that one.
    if 1 < count <= local:
        fail(f"it is local rank {local} but sees {count} GPUs. Start one process for each GPU.")
    torch.cuda.set_device(local % count)
    return torch.device("cuda", local % count)


class Team:
    """The ranks. They report through the rendezvous store, so that a faulty collective cannot hide its own errors."""

    def __init__(self, device: Any, seconds: int) -> None:
        # Debian's torch is built without libuv.
        os.environ.setdefault("USE_LIBUV", "0")
        self.device, self.on_gpus = device, device.type == "cuda"
        # The watchdog says more than torch does, so it has to come first.
        self._timeout = timedelta(seconds=seconds + 5)
        self._store, self.rank, self.size = next(dist.rendezvous("env://", timeout=self._timeout))
        self._store.set_timeout(self._timeout)
        self._rounds = itertools.count()

    def connect(self) -> None:
        backend, store = "nccl" if self.on_gpus else "gloo", dist.PrefixStore("group", self._store)
        dist.init_process_group(backend, store=store, rank=self.rank, world_size=self.size, timeout=self._timeout)
        self.barrier()

    def exchange(self, value: Any) -> list[Any]:
        """Return every rank's value."""
        key = f"gpuyard/{next(self._rounds)}"
        self._store.set(f"{key}/{self.rank}", json.dumps(value))
        if self.rank == 0:
            values = [json.loads(self._store.get(f"{key}/{rank}")) for rank in range(self.size)]
            self._store.set(key, json.dumps(values))
        return list(json.loads(self._store.get(key)))

    def barrier(self) -> None:
        dist.barrier(device_ids=[self.device.index] if self.on_gpus else None)
        self.synchronize()

    def synchronize(self) -> None:
        if self.on_gpus:
            torch.cuda.synchronize(self.device)


def pattern(rank: int, ranks: int, op: str, bound: int, seed: int) -> Any:
    """One period of a rank's values: whole numbers whose reduction is from 1 to `bound`, so exact in any order."""
    index, prime = torch.arange(PERIOD, dtype=torch.int64), (1 << 31) - 1
    key = (seed * 1000003 + rank + 1) * 2654435761 % prime
    noise = (index * 1103515245 + key) % prime
    noise = (noise * noise + key) % prime
    if op == "prod":
        return (1 + noise % (bound // 2) * (index % ranks == rank)) * (1 + ((index + 1) % ranks == rank))
    if op == "sum":
        # Where a small type could not hold a share from every rank, they take turns.
        sharing = min(ranks, bound // 8)
        return (1 + noise % (bound // sharing)) * ((index + rank) % -(-ranks // sharing) == 0)
    return 1 + noise % bound


def periods(buffer: Any, values: Any) -> Iterator[tuple[Any, Any]]:
    """Pair pieces of the buffer with the values that repeat through them. Pieces keep a comparison's memory small."""
    values = values.to(buffer.dtype).to(buffer.device)
    for piece in buffer.split(PERIOD * 1024):
        whole = piece.numel() // PERIOD * PERIOD
        yield piece[:whole].view(whole // PERIOD, PERIOD), values
        yield piece[whole:], values[: piece.numel() - whole]


class Case:
    """One row of the table. A buffer has one part of `count` elements, or one such part for each rank."""

    def __init__(self, team: Team, name: str, count: int, datatype: str, op: str, root: int) -> None:
        self.team, self.name, self.count, self.datatype, self.op, self.root = team, name, count, datatype, op, root
        every, me = range(team.size), team.rank
        # For each part of the result: whose values it must hold (None for the reduction), from which of their parts.
        sources: dict[str, list[tuple[int | None, int]]] = {
            "all_reduce": [(None, 0)],
            "reduce": [(None, 0)] if me == root else [],
            "reduce_scatter": [(None, me)],
            "broadcast": [(root, 0)],
            "scatter": [(root, me)],
            "all_gather": [(rank, 0) for rank in every],
            "gather": [(rank, 0) for rank in every] if me == root else [],
            "alltoall": [(rank, me) for rank in every],
            "sendrecv": [((me - 1) % team.size, 0)],
        }
        self.sources = sources[name]
        to_each = name in ("reduce_scatter", "alltoall") or (name == "scatter" and me == root)
        like = {"dtype": getattr(torch, datatype), "device": team.device}
        self.sent = torch.zeros(count * (team.size if to_each else 1), **like)
        self.received = self.sent if name in IN_PLACE else torch.zeros(count * len(self.sources), **like)

    def collective(self) -> Callable[[], Any]:
        sent, received, root, me, ranks = self.sent, self.received, self.root, self.team.rank, self.team.size
        op = getattr(dist.ReduceOp, OPS.get(self.op, "SUM"))
        outgoing, incoming = (list(buffer.split(self.count)) if me == root else None for buffer in (sent, received))
        # Newer releases have renamed these two.
        all_gather = getattr(dist, "all_gather_single", None) or getattr(dist, "all_gather_into_tensor", None)
        reduce_scatter = getattr(dist, "reduce_scatter_single", None) or getattr(dist, "reduce_scatter_tensor", None)

        def pass_on() -> None:
            ring = [dist.P2POp(dist.isend, sent, (me + 1) % ranks), dist.P2POp(dist.irecv, received, (me - 1) % ranks)]
            for request in dist.batch_isend_irecv(ring):
                request.wait()

        calls: dict[str, Callable[[], Any]] = {
            "all_reduce": lambda: dist.all_reduce(sent, op),
            "reduce": lambda: dist.reduce(sent, root, op),
            "reduce_scatter": lambda: (reduce_scatter or dist._reduce_scatter_base)(received, sent, op),
            "broadcast": lambda: dist.broadcast(sent, root),
            "scatter": lambda: dist.scatter(received, outgoing, root),
            "all_gather": lambda: (all_gather or dist._all_gather_base)(received, sent),
            "gather": lambda: dist.gather(sent, incoming, root),
            "alltoall": lambda: dist.all_to_all_single(received, sent),
            "sendrecv": pass_on,
        }
        return calls[self.name]

    def fill(self, attempt: int) -> None:
        # No right result is 0, so whatever the collective leaves untouched counts as wrong.
        self.received.zero_()
        for part, buffer in enumerate(self.sent.split(self.count)):
            for piece, values in periods(buffer, self._values(self.team.rank, part, attempt)):
                piece.copy_(values)

    def count_wrong(self, attempt: int) -> int:
        wrong = 0
        for (rank, part), buffer in zip(self.sources, self.received.split(self.count)):
            pairs = periods(buffer, self._values(rank, part, attempt))
            wrong += int(sum((piece != values).sum() for piece, values in pairs))
        return wrong

    def _values(self, rank: int | None, part: int, attempt: int) -> Any:
        ranks = self.team.size
        if rank is not None:
            return pattern(rank, ranks, self.op, TYPES[self.datatype], (self.count + attempt) * ranks + part)
        combine = {"sum": torch.add, "prod": torch.mul, "min": torch.minimum, "max": torch.maximum}[self.op]
        result = self._values(0, part, attempt)
        for other in range(1, ranks):
            result = combine(result, self._values(other, part, attempt))
        return result


def measure(case: Case, options: argparse.Namespace, watchdog: Watchdog) -> tuple[float, int]:
    """Return the seconds that one call takes, and the wrong values on all ranks."""
    team, call, step = case.team, case.collective(), f"running {case.name} on {case.count} elements"
    case.fill(0)
    for calls in options.warmup_iters, options.iters:
        team.barrier()
        start = time.perf_counter()
        for _ in range(calls):
            watchdog.begin(step)
            call()
        team.synchronize()
    seconds, wrong = (time.perf_counter() - start) / options.iters, 0
    for attempt in range(1, options.check + 1):
        watchdog.begin(step)
        case.fill(attempt)
        call()
        wrong += case.count_wrong(attempt)
    times, counts = zip(*team.exchange((seconds, wrong)))
    return (times[0], sum(times) / len(times), min(times), max(times))[options.average], sum(counts)


def cases(team: Team, options: argparse.Namespace, limit: int) -> Iterator[tuple[int, int, str, str]]:
    """Yield the size, count, type and reduction of each row."""
    name = options.collective
    ops = ["none"] if name not in REDUCING else list(OPS) if options.op == "all" else [options.op]
    if name == "reduce_scatter" and not team.on_gpus:
        # In torch 2.6 gloo adds whatever it is asked for, and the nodes would be blamed for the wrong values.
        ops = ["sum"] if "sum" in ops else fail("on gloo, reduce_scatter is tested with -o sum only.")
    parts = team.size if name in DIVIDED else 1
    for datatype, op in itertools.product(TYPES if options.datatype == "all" else [options.datatype], ops):
        width, size = torch.empty(0, dtype=getattr(torch, datatype)).element_size(), options.minbytes
        while size <= limit:
            # Parts are kept aligned to 16 bytes, without which NCCL is slower.
            count = (size // parts // 16 * 16 if name in DIVIDED else size) // width
            if count:
                yield count * width * parts, count, datatype, op
            size = size * options.stepfactor if options.stepfactor > 1 else size + options.stepbytes


def say(text: str) -> None:
    if int(os.environ["RANK"]) == 0:
        print(text, flush=True)


def introduce(options: argparse.Namespace, device: Any, watchdog: Watchdog) -> tuple[Team, int]:
    """Print the head of the table. Return the team, and the largest size that it has room for."""
    on_gpus = device.type == "cuda"
    kind = f"device=GPU backend={'RCCL' if torch.version.hip else 'NCCL'}" if on_gpus else "device=CPU backend=gloo"
    step = f"{options.stepfactor}(factor)" if options.stepfactor > 1 else f"{options.stepbytes}(bytes)"
    say(
        f"# gpuyard collective test: {kind} torch={torch.__version__}\n"
        f"# Collective test starting: {options.collective}\n"
        f"# nThread 1 nGpus {int(on_gpus)} minBytes {options.minbytes} maxBytes {options.maxbytes} step: {step} "
        f"warmup iters: {options.warmup_iters} iters: {options.iters} validation: {options.check}\n#\n# Using devices"
    )
    watchdog.begin(f"waiting for all ranks at {os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}")
    team = Team(device, options.timeout)
    model = torch.cuda.get_device_name(device) if on_gpus else "CPU"
    room = (torch.cuda.mem_get_info(device)[0] - (2 << 30)) // 3 if on_gpus else options.maxbytes
    mine = f"Pid {os.getpid():6} on {HOST:>10} device {device.index or 0:2} {model}"
    lines, hosts, kinds, rooms = zip(*team.exchange((mine, HOST, kind, room)))
    say("\n".join(f"#  Rank {rank:2} Group  0 {line}" for rank, line in enumerate(lines)))
    if len(set(kinds)) > 1:
        without = ", ".join(sorted({host for host, each in zip(hosts, kinds) if "CPU" in each}))
        fail(f"the ranks' devices differ. Check the GPUs of {without or 'every node'}.")
    if min(rooms) < options.maxbytes:
        say(f"#\n# Reducing maxBytes to {min(rooms)} due to memory limitation")
    watchdog.begin("connecting the ranks")
    team.connect()
    group, units = "     time   algbw   busbw  #wrong", "     (us)  (GB/s)  (GB/s)        "
    say(f"#\n#{'out-of-place':>74}{'in-place':>31}\n#       size         count      type   redop    root{group * 2}")
    say(f"#        (B)    (elements){'':26}{units * 2}".rstrip())
    return team, min(*rooms, options.maxbytes)


def run(options: argparse.Namespace) -> int:
    name, ranks, watchdog = options.collective, int(os.environ["WORLD_SIZE"]), Watchdog(options.timeout)
    if name in ROOTED and options.root >= ranks:
        fail(f"the root is {options.root}, but the ranks are 0 to {ranks - 1}.")
    if name == "sendrecv" and ranks < 2:
        fail("sendrecv needs two ranks or more.")
    team, limit = introduce(options, choose_device(options.backend), watchdog)
    factor = (ranks - 1) / ranks * (2 if name == "all_reduce" else 1) if name in (*DIVIDED, "all_reduce") else 1
    root, absent = options.root if name in ROOTED else -1, f" {'N/A':>8}" + f" {'N/A':>7}" * 3
    rates, all_wrong = [], 0
    for size, count, datatype, op in cases(team, options, limit):
        watchdog.begin(f"preparing {size} bytes")
        seconds, wrong = measure(Case(team, name, count, datatype, op, root), options, watchdog)
        torch.cuda.empty_cache()
        algbw = size / seconds / 1e9
        rates.append(algbw * factor)
        all_wrong += wrong
        # Two decimals are too few to tell a slow link between CPUs from a good one.
        figures = " ".join(f"{rate:7.{2 if rate >= 1 else 4}f}" for rate in (algbw, rates[-1]))
        cells = f" {seconds * 1e6:8.1f} {figures} {wrong if options.check else 'N/A':>7}"
        leading = f"{size:12}  {count:12}  {datatype:>8}  {op:>6}  {root:6}"
        say(leading + (absent + cells if name in IN_PLACE else cells + absent))
    if not rates:
        fail(f"no size from {options.minbytes} to {limit} bytes has an element for every rank. Change -b or -e.")
    say(f"# Out of bounds values : {all_wrong} {'FAILED' if all_wrong else 'OK'}")
    say(f"# Avg bus bandwidth    : {sum(rates) / len(rates):g}\n#\n# Collective test concluded: {name}")
    # Wait, or the launcher may kill rank 0 for another's exit status. By now a peer that hangs up is no failure.
    with contextlib.suppress(RuntimeError):
        team.barrier()
        if team.on_gpus:  # With gloo, torch 2.6 may hang here: it holds the GIL and joins a thread that needs it.
            dist.destroy_process_group()
    return int(all_wrong > 0)


def main() -> None:
    options = read_options()
    if missing := [name for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT") if not os.environ.get(name)]:
        fail(f"the launcher did not set {', '.join(missing)}. Start this with gpuyard nccl run, or with torchrun.")
    try:
        status = run(options)
    except Exception as error:
        fail(f"{type(error).__name__}: {' '.join(str(error).split())}")
    # Threads of the backend can abort the interpreter's own shutdown, which would turn a good run into a failed job.
    os._exit(status)


if __name__ == "__main__":
    main()
