"""The checks on one GPU, short or sustained, and of copies between GPUs. Both engines run the same ones."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from . import channel, pcie
from .gpu import GIB, CannotRun, DriverError, Engine, Gpu, Pass, require_alone
from .result import Result

# Between them, these two patterns try every bit both ways.
_PATTERNS = (0, 2**64 - 1)
_MOST_PASSES = 10
_AGREEMENT = 0.98
# How long burn-in heats the GPU between two passes over its memory.
_HEAT_SECONDS = 0.5
_COPY_PASSES = 4


def failure(engine: Engine, error: Exception) -> dict[str, Any]:
    """Return the field of a report that says what went wrong. A bug of ours must not fail a card."""
    error = engine.explain(error)
    if isinstance(error, DriverError):
        return {"error": str(error)}
    return {"not_run": str(error) if isinstance(error, CannotRun) else f"the test itself failed: {error!r}"}


class Checks:
    """Keeps the watcher up to date, so that a crash or a hang loses nothing that was found before it."""

    def __init__(self, engine: Engine, root: Path, blank: Result) -> None:
        self._engine, self._root, self._result = engine, root, blank

    def run(self, work: Callable[[Gpu], None], most_memory: int | None = None) -> None:
        self._update()
        try:
            count = self._engine.count()
            if count != 1:
                raise CannotRun(f"{count} GPUs are visible, and the test takes exactly one")
            gpu = self._engine.open(0)
            self._update(generation=gpu.generation)
            gpu.claim_memory(most_memory)
            work(gpu)
        except Exception as error:
            self._update(**failure(self._engine, error))
        channel.send(channel.LAST, asdict(self._result))

    def test(self) -> None:
        self.run(self._test)

    def try_heat(self) -> None:
        self.run(lambda gpu: self._count_repeats(gpu.heat()), GIB)

    def burn(self, seconds: float, interval: float, random_data: bool) -> None:
        self.run(lambda gpu: self._burn(gpu, seconds, interval, random_data))

    def _test(self, gpu: Gpu) -> None:
        memory = _best(lambda number: self._count("wrong_words", gpu.memory(_pattern(number))), 2)
        tensor = _best(lambda number: self._count("wrong_answers", gpu.product(number)), 3)
        self._find_planted_faults(gpu)
        self._finish(gpu, memory, tensor)

    def _burn(self, gpu: Gpu, seconds: float, interval: float, random_data: bool) -> None:
        self._find_planted_faults(gpu)
        blank, start, seeds = self._result, time.monotonic(), itertools.count()
        due = min(interval, seconds)
        memory: list[float] = []
        tensor: list[float] = []

        def heat() -> None:
            until = min(time.monotonic() + _HEAT_SECONDS, start + due)
            while True:
                if random_data:
                    self._count_repeats(gpu.heat())
                if not random_data or time.monotonic() >= until:
                    tensor.append(self._count("wrong_answers", gpu.product(next(seeds))))
                    if time.monotonic() >= until:
                        return

        for number in itertools.count():
            # The pattern stays in memory while the card is heated, so a cell that leaks has time to show it.
            memory.append(self._count("wrong_words", gpu.memory(_pattern(number), heat)))
            elapsed = time.monotonic() - start
            last = elapsed >= seconds or channel.asked_to_stop()
            if last or elapsed >= due:
                self._update(seconds=round(elapsed, 2))
                self._finish(gpu, _median(memory), _median(tensor))
                if last:
                    return
                channel.send(channel.REPORT, asdict(self._result))
                self._result, due = blank, min((elapsed // interval + 1) * interval, seconds)
                memory.clear()
                tensor.clear()
            self._update()

    def _finish(self, gpu: Gpu, memory: float, tensor: float) -> None:
        with pcie.turn(self._root):
            copying = _best(lambda number: self._count("wrong_words", gpu.host_copy(number)), 3)
            link = pcie.link_gbps(self._root, gpu.address)
        # A process that came during the test has spoilt its figures.
        require_alone(gpu.other_processes())
        self._update(
            memory_gbps=round(memory, 1), tensor_tflops=round(tensor, 2), pcie_gbps=round(copying, 2), link_gbps=link
        )

    def _find_planted_faults(self, gpu: Gpu) -> None:
        """A check that cannot fail proves nothing."""
        flipped = gpu.memory(7, gpu.flip_a_bit)
        if not flipped.wrong:
            raise DriverError("the GPU did not notice a bit that was flipped on purpose")
        self._count("wrong_words", flipped._replace(wrong=flipped.wrong - 1))
        if not gpu.product(0, error=1).wrong:
            raise DriverError("the GPU did not notice an answer that was made wrong on purpose")

    def _count(self, field: str, done: Pass) -> float:
        if done.wrong:
            self._update(**{field: getattr(self._result, field) + done.wrong})
        return done.speed

    def _count_repeats(self, wrong: int) -> None:
        if wrong:
            result = self._result
            self._update(wrong_answers=result.wrong_answers + wrong, wrong_repeats=result.wrong_repeats + wrong)

    def _update(self, **changes: Any) -> None:
        self._result = replace(self._result, **changes)
        channel.send(channel.PENDING, asdict(self._result))


def _pattern(number: int) -> int:
    return _PATTERNS[number] if number < len(_PATTERNS) else number * 0x9E3779B97F4A7C15 % 2**64


def _best(measure: Callable[[int], float], least: int) -> float:
    """Measure until the two best passes agree. A busy host or a clock that is still rising only ever slows a pass."""
    speeds: list[float] = []
    while len(speeds) < least or (len(speeds) < _MOST_PASSES and speeds[-2] < _AGREEMENT * speeds[-1]):
        speeds = sorted([*speeds, measure(len(speeds))])
    return speeds[-1]


def _median(speeds: list[float]) -> float:
    return sorted(speeds)[len(speeds) // 2]


def copy_between_all(engine: Engine, blank: channel.Report) -> None:
    """Make checked copies between each ordered pair of the visible GPUs."""
    channel.send(channel.PENDING, blank)
    try:
        count = engine.count()
    except Exception as error:
        channel.send(channel.LAST, {**blank, **failure(engine, error)})
        return
    opened: dict[int, Gpu] = {}
    for pair in itertools.permutations(range(count), 2):
        if channel.asked_to_stop():
            break
        report = {**blank, "from": pair[0], "to": pair[1]}
        channel.send(channel.PENDING, report)
        try:
            for index in pair:
                if index not in opened:
                    gpu = engine.open(index)
                    gpu.claim_memory(GIB)
                    opened[index] = gpu
            source, target = opened[pair[0]], opened[pair[1]]
            report["peer"] = source.connect(target)
            speeds = []
            for seed in range(_COPY_PASSES):
                wrong, speed = source.copy_to(target, seed)
                report["wrong_words"] += wrong
                speeds.append(speed)
            report["gbps"] = round(max(speeds), 1)
        except Exception as error:
            report.update(failure(engine, error))
        channel.send(channel.REPORT, report)
    channel.send(channel.LAST, None)
