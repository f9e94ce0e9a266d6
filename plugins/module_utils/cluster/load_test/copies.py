"""Checked copies between each ordered pair of the visible GPUs."""

from __future__ import annotations

import itertools

from . import channel
from .checks import failure
from .gpu import GIB, Engine, Gpu

_PASSES = 4


def copy_between_all(engine: Engine, blank: channel.Report) -> None:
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
            for seed in range(_PASSES):
                wrong, speed = source.copy_to(target, seed)
                report["wrong_words"] += wrong
                speeds.append(speed)
            report["gbps"] = round(max(speeds), 1)
        except Exception as error:
            report.update(failure(engine, error))
        channel.send(channel.REPORT, report)
    channel.send(channel.LAST, None)
