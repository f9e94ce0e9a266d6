"""From what a file asks for to its trials. Pure.

Chance comes from SHA-256 and not from `random`, whose methods may change with Python's version.
"""

import hashlib
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import PurePosixPath
from typing import Any

from gpuyard.core.validate import job_name
from gpuyard.formats.experiments.experiment import STEP_FOLDERS, Candidate
from gpuyard.formats.experiments.read.spec import GRID, Parameter, Search, Spec

_SPAN = 1 << 256


def seeds(spec: Spec, random_seed: int) -> tuple[int | None, ...]:
    if not isinstance(spec.seeds, int):
        return spec.seeds or (None,)
    if spec.seeds == 1:
        return (0,)
    drawn: dict[int, None] = {}
    turns = itertools.count()
    while len(drawn) < spec.seeds:
        drawn[100_000 + _draw(random_seed, "seeds", next(turns)) % 900_000] = None
    return tuple(drawn)


def candidates(spec: Spec, random_seed: int) -> tuple[Candidate, ...]:
    folders = _folders(spec.configs)
    if not spec.search:
        return tuple(map(Candidate, folders, spec.configs))
    points = list(_points(spec.search, random_seed))
    batch = spec.search.per_batch or len(points)
    return tuple(
        Candidate(f"{folder}/" * (len(folders) > 1) + f"b_{place // batch + 1}_eval_{place % batch}", config, point)
        for folder, config in zip(folders, spec.configs, strict=True)
        for place, point in enumerate(points)
    )


def grid_size(parameters: Sequence[Parameter]) -> int:
    return math.prod(len(_axis(parameter)) for parameter in parameters)


def fingerprint(spec: Spec) -> str:
    """Return a digest of all that decides which jobs there are, except the random seed."""
    asked = [spec.configs, spec.search, spec.seeds, bool(spec.pre), bool(spec.post)]
    return hashlib.sha256(json.dumps(asked, default=vars).encode()).hexdigest()[:16]


def _folders(configs: Sequence[str]) -> list[str]:
    """Name each config's folder as mle-logging does. No two names differ only in case."""
    taken, folders = {*STEP_FOLDERS.values(), "run_id", "report"}, []
    for config in configs:
        stem = PurePosixPath(config).name.lstrip(".").partition(".")[0]
        stem = stem if stem.isprintable() and stem else job_name(stem)
        names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        folders.append(next(name for name in names if name.lower() not in taken))
        taken.add(folders[-1].lower())
    return folders


def _points(search: Search, random_seed: int) -> Iterator[dict[str, Any]]:
    # mle-hyperopt's order: by name, with the last one changing fastest.
    ordered = sorted(search.parameters, key=lambda parameter: parameter.name)
    if search.type == GRID:
        for values in itertools.islice(itertools.product(*map(_axis, ordered)), search.evaluations):
            yield {parameter.name: value for parameter, value in zip(ordered, values, strict=True)}
        return
    for turn in range(search.evaluations or 0):
        yield {each.name: _sample(each, _draw(random_seed, f"parameter {each.name}", turn)) for each in ordered}


def _axis(parameter: Parameter) -> Sequence[Any]:
    if parameter.kind == "categorical":
        return parameter.choices
    # In decimal, so that the middle of 0.1 and 0.5 is 0.3.
    begin, end, steps = Fraction(str(parameter.begin)), Fraction(str(parameter.end)), max(parameter.bins - 1, 1)
    exact = (begin + (end - begin) * step / steps for step in range(parameter.bins))
    return list(dict.fromkeys(map(int if parameter.kind == "integer" else float, exact)))


def _sample(parameter: Parameter, draw: int) -> Any:
    begin, end, share = parameter.begin, parameter.end, draw / _SPAN
    if parameter.kind == "categorical":
        return parameter.choices[draw % len(parameter.choices)]
    if parameter.kind == "integer" and not parameter.logarithmic:
        return int(begin) + draw % (int(end) - int(begin) + 1)
    if parameter.logarithmic:
        top = end + 1 if parameter.kind == "integer" else end
        value = math.exp(math.log(begin) * (1 - share) + math.log(top) * share)
    else:
        value = begin * (1 - share) + end * share
    # Systems differ in the last digits of exp and log.
    value = float(f"{value:.9g}")
    return min(max(int(value) if parameter.kind == "integer" else value, begin), end)


def _draw(random_seed: int, purpose: str, turn: int) -> int:
    """Return a random number. Each purpose has its own stream, so a new parameter changes no other."""
    return int.from_bytes(hashlib.sha256(f"{random_seed}/{purpose}/{turn}".encode()).digest())
