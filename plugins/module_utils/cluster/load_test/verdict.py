"""The verdict on a load test's figures. Everything here is a pure function."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median_low
from typing import Any

from ..health.finding import FATAL, FAULT, INSPECT, REPLACE, RESET, WARNING, Finding
from . import expected
from .result import Measured, Result

PASSED, SLOW, FAILED, NOT_RUN = "passed", "slow", "failed", "not run"
# A card fails when it is SLOW this many times running.
TRIES = 3
# The generations on which our kernels have run on a real GPU.
TRIED_GENERATIONS = ("sm_90",)

_BEHIND = 0.9
_HALF = 0.5
# Sound cards agree within 5%.
_LUCK = 0.95
# A record is provisional until this many passes have settled it, and later rises only to what _STREAK passes all beat.
_SETTLED, _STREAK = 3, 5
_FIGURES = {
    "memory_gbps": ("memory", "GB/s"),
    "tensor_tflops": ("tensor", "TFLOPS"),
    "pcie_gbps": ("PCIe", "GB/s"),
}
_UNTRIED = "the test has never run on such a GPU, and no like card passes"
_SLOW_ADVICE = "Check its cooling, power cables and clocks (`nvidia-smi -q` or `amd-smi metric`), and reseat it."


@dataclass(frozen=True)
class Judgement:
    outcome: str
    finding: Finding | None = None


def like(card: Measured) -> Hashable:
    """Return what cards must share for their figures to be compared."""
    watts = None if card.power_limit is None else round(card.power_limit)
    return card.result.engine, card.result.simulated, card.model, watts, card.profile


def judge(card: Measured, record: Result | None, peers: Sequence[Measured]) -> Judgement:
    """`record` holds the card's own earlier figures, and `peers` the latest results of other cards."""
    result, kind = card.result, like(card)
    sound = [
        peer.result
        for peer in peers
        if card.model and (peer.node, peer.gpu) != (card.node, card.gpu) and _sound(peer.result) and like(peer) == kind
    ]
    if result.wrong_words or result.wrong_answers:
        return _judge_wrong(card, bool(sound))
    if result.error:
        # Without a generation the driver failed before any kernel ran.
        if result.generation and result.generation not in TRIED_GENERATIONS and not sound:
            return _not_run(card, f"{result.error}, but {_UNTRIED}")
        advice = "Look for the driver's messages in the kernel's log, and reset the GPU or reboot the node."
        return Judgement(FAILED, _finding(card, FAULT, f"failed the load test: {result.error}", RESET, advice))
    if not _sound(result):
        return _not_run(card, result.not_run or "it gave no figures")
    if record and (record.engine, record.simulated) != (result.engine, result.simulated):
        record = None
    if slow := _judge_speed(card, record, sound):
        return slow
    if result.note and not all(peer.note for peer in sound):
        return _not_run(card, f"unlike its peers, {result.note}")
    if result.note:
        return Judgement(PASSED, _finding(card, WARNING, f"passed the load test, but {result.note}"))
    if _pcie_below_half(card, expected.figures(card).pcie_gbps):
        what = f"passed the load test, but {_speed(result, 'pcie_gbps')} is below half of what its model can do"
        return Judgement(PASSED, _finding(card, WARNING, what, advice="Its link is narrow or old. Check its slot."))
    return Judgement(PASSED)


def updated_record(record: Result | None, result: Result) -> Result:
    """Return the figures to keep after a pass.

    The median of the first passes settles the record. It never falls after that, so a card that fades is caught.
    """
    if record and not _sound(result):
        return record
    earlier = (record.recent or (_figures(record),) * _SETTLED) if record else ()
    recent = (*earlier, _figures(result))[-_STREAK:]
    kept: dict[str, Any] = {}
    for name, seen in zip(_FIGURES, zip(*recent)):
        if len(recent) <= _SETTLED:
            kept[name] = median_low(seen) or None
        else:
            kept[name] = max(getattr(record, name) or 0, min(seen)) or None
    return replace(result, recent=recent, **kept)


def from_json(data: Mapping[str, Any]) -> Result:
    """Undo `dataclasses.asdict`, passing over fields that a later release added. Nonsense gives a test not run."""
    if not isinstance(data, Mapping):
        return Result(not_run="its report cannot be read")
    known = {name: data[name] for name in Result.__annotations__ if name in data}
    for name, value in known.items():
        if not _fits(name, value):
            return Result(not_run=f'its report has no sensible "{name}"')
    return Result(**{**known, "recent": tuple(map(tuple, known.get("recent", ())))})


def summary(results: Sequence[Result]) -> str:
    """Return a few words with the lowest figures of a node's GPUs."""
    measured = [result for result in results if _sound(result)]
    parts = []
    for name, (label, unit) in _FIGURES.items():
        if seen := [getattr(result, name) for result in measured if getattr(result, name)]:
            parts.append(f"{label} {_shown(min(seen))} {unit}")
    failed = sum(bool(result.error or result.wrong_words or result.wrong_answers) for result in results)
    for count, what in ((failed, "went wrong"), (len(results) - len(measured) - failed, "not run")):
        if count:
            parts.append(f"{what} on {count} of {len(results)}")
    simulated = any(result.simulated for result in results)
    return f"{'simulated load test' if simulated else 'load test'}: {', '.join(parts) or 'not run'}"


def _judge_wrong(card: Measured, like_card_passes: bool) -> Judgement:
    result = card.result
    counts = ((result.wrong_words, "wrong word", " in memory"), (result.wrong_answers, "wrong answer", ""))
    what = " and ".join(f"{count:,} {noun}{'s' * (count != 1)}{where}" for count, noun, where in counts if count)
    if like_card_passes:
        advice = "A like card passes, so this one corrupts results. Have it replaced."
        return Judgement(FAILED, _finding(card, FATAL, f"gave {what} in the load test", REPLACE, advice))
    only_repeats = not result.wrong_words and result.wrong_answers <= result.wrong_repeats
    if only_repeats or not _tried(result):
        return _not_run(card, f"it gave {what}, but {_UNTRIED}")
    advice = "No like card passes, so the driver or the test may be at fault too. Test another card of this model."
    return Judgement(FAILED, _finding(card, FAULT, f"gave {what} in the load test", INSPECT, advice))


def _judge_speed(card: Measured, record: Result | None, sound: Sequence[Result]) -> Judgement | None:
    result, model = card.result, expected.figures(card)
    doubt = None
    for name in ("memory_gbps", "tensor_tflops"):
        figure, floor = getattr(result, name), (getattr(model, name) or 0) * _HALF
        peers = _standard([getattr(peer, name) for peer in sound if getattr(peer, name) >= floor])
        own = getattr(record, name, None) or 0
        if record and 0 < len(record.recent) < _SETTLED and peers:
            # A lucky first pass must not fail a card that is level with its peers. They may all be slow, though.
            own = max(min(own, peers), own * _LUCK)
        # The partitions of an AMD card share its memory's bandwidth, so a neighbour's job slows them.
        if not (name == "memory_gbps" and result.engine == "torch" and _is_slice(card)):
            for standard, whose in ((own, "its own record"), (peers, "like cards")):
                if standard and figure <= standard * _BEHIND:
                    return _slow(card, name, f"{1 - figure / standard:.0%} behind {whose} ({_shown(standard)})")
        if figure < floor:
            why = f"below half of the expected {_shown(floor / _HALF)}"
            if _tried(result) or peers:
                return _slow(card, name, why)
            doubt = _not_run(card, f"{_speed(result, name)} is {why}, but {_UNTRIED}")
    wanted = model.pcie_gbps or getattr(record, "pcie_gbps", None) or 0
    wanted = min(wanted, result.link_gbps or wanted)
    if _pcie_below_half(card, wanted):
        return _slow(card, "pcie_gbps", f"below half of the expected {_shown(wanted)}")
    return doubt


def _pcie_below_half(card: Measured, wanted: float | None) -> bool:
    """A slice is never judged by PCIe, since it shares the link with its neighbours' jobs."""
    figure = card.result.pcie_gbps
    return figure is not None and figure < (wanted or 0) * _HALF and not _is_slice(card)


def _standard(figures: list[float]) -> float:
    """Return the upper quartile, which holds when most peers are slow. Among three or more it is never the best."""
    count = len(figures)
    return sorted(figures)[min(count * 3 // 4, count - 2) if count > 2 else -1] if figures else 0


def _sound(result: Result) -> bool:
    failed = result.not_run or result.error or result.wrong_words or result.wrong_answers
    return not failed and bool(result.memory_gbps and result.tensor_tflops)


def _tried(result: Result) -> bool:
    """PyTorch's kernels are the vendor's own, so a wrong answer from them is not ours."""
    return result.engine == "torch" or result.generation in TRIED_GENERATIONS


def _is_slice(card: Measured) -> bool:
    return card.profile not in (None, "", "spx")


def _figures(result: Result) -> tuple[float, ...]:
    return tuple(getattr(result, name) or 0 for name in _FIGURES)


def _slow(card: Measured, name: str, why: str) -> Judgement:
    return Judgement(SLOW, _finding(card, FAULT, f"is slow: {_speed(card.result, name)} is {why}", advice=_SLOW_ADVICE))


def _not_run(card: Measured, cause: str) -> Judgement:
    return Judgement(NOT_RUN, _finding(card, WARNING, f"is not proven by the load test: {cause}"))


def _finding(card: Measured, severity: str, what: str, action: str = INSPECT, advice: str = "") -> Finding:
    simulated = " (simulated)" if card.result.simulated else ""
    return Finding(severity, f"GPU {card.gpu} {what}{simulated}", action, card.card, advice)


def _speed(result: Result, name: str) -> str:
    label, unit = _FIGURES[name]
    return f"its {label} speed of {_shown(getattr(result, name))} {unit}"


def _shown(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 20 else f"{figure:.1f}"


def _fits(name: str, value: object) -> bool:
    default = getattr(Result, name)
    if name == "recent":
        return isinstance(value, (list, tuple)) and all(
            isinstance(row, (list, tuple)) and len(row) == len(_FIGURES) and all(map(_is_number, row)) for row in value
        )
    if isinstance(default, (str, bool)):
        return type(value) is type(default)
    return _is_number(value) or (value is None and default is None)


def _is_number(value: object) -> bool:
    return isinstance(value, (int, float)) and not isinstance(value, bool) and 0 <= value < 2**64
