"""What is wrong between stages: names, dependencies and artifacts."""

import bisect
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import nearest

from gpuyard.formats.pipelines import graph
from gpuyard.formats.pipelines.read.findings import Findings, line_of, short
from gpuyard.formats.pipelines.read.stage import Draft

# Comparing each unknown name with each stage would cost the square of the file's size.
_MOST_COMPARED = 100
_LONGEST_CYCLE_SHOWN = 40


@dataclass(frozen=True)
class Links:
    """Stages by their positions in the file."""

    names: Sequence[str] = ()
    needs: Sequence[Collection[int]] = ()
    # (stage, producer, artifact) for each input whose one producer is not among the stage's dependencies.
    missing: Sequence[tuple[int, int, str]] = ()


def check_links(drafts: Sequence[Draft], findings: Findings) -> Links:
    positions: dict[str, int] = {}
    for position, draft in enumerate(drafts):
        if draft.stage.name and positions.setdefault(draft.stage.name, position) != position:
            findings.error(draft.at["name"], f"Duplicate stage name '{short(draft.stage.name)}' found.")
    needs = _dependencies(drafts, positions, findings)
    for cycle in graph.cycles(needs):
        names = [short(drafts[position].stage.name) for position in cycle]
        if len(names) > _LONGEST_CYCLE_SHOWN:
            names = [*names[:20], f"({len(names) - 30:,} more)", *names[-10:]]
        at = drafts[cycle[0]].depends_on[drafts[cycle[1]].stage.name]
        findings.error(at, f"Dependency cycle: {' -> '.join(names)}. Each waits for the next, so remove one link.")
    missing = _artifacts(drafts, findings)
    names = [draft.stage.name for draft in drafts]
    # What a link would mean is open while a name is missing or given twice.
    uses = Counter(filter(None, names))
    return Links(names, needs, [each for each in missing if uses[names[each[0]]] == uses[names[each[1]]] == 1])


def _dependencies(drafts: Sequence[Draft], positions: dict[str, int], findings: Findings) -> list[list[int]]:
    needs: list[list[int]] = []
    names = None
    for draft in drafts:
        needs.append([])
        for name, at in draft.depends_on.items():
            if name == draft.stage.name:
                findings.error(at, f"{draft.title} depends on itself, which is a cycle. Remove it from depends_on.")
            elif name in positions:
                needs[-1].append(positions[name])
            else:
                names = names or _Names(positions)
                guess = names.nearest(name, but=draft.stage.name)
                advice = f"Did you mean '{short(guess)}'?" if guess else "Add that stage, or remove it from depends_on."
                findings.error(at, f"{draft.title} depends on unknown stage '{short(name)}'. {advice}")
    return needs


def _artifacts(drafts: Sequence[Draft], findings: Findings) -> list[tuple[int, int, str]]:
    first_producer: dict[str, int] = {}
    producers: dict[str, set[str]] = {}
    contested = set()
    for position, draft in enumerate(drafts):
        for name, at in draft.outputs.items():
            producers.setdefault(name, set()).add(draft.stage.name)
            if (first := drafts[first_producer.setdefault(name, position)]) is not draft:
                contested.add(name)
                both = f"{_lower(first.title)} (line {line_of(first.outputs[name])}) and {_lower(draft.title)}"
                findings.error(at, f"Artifact '{short(name)}' is produced by both {both}. Rename one of the outputs.")
    missing = []
    names = None
    for position, draft in enumerate(drafts):
        depends_on = set(draft.depends_on)
        for name, at in draft.inputs.items():
            start = f"{draft.title} requires artifact '{short(name)}'"
            if name not in producers:
                findings.error(at, f"{start} but no stage produces it.")
                names = names or _Names(producers)
                if (guess := names.nearest(name)) and guess not in draft.outputs:
                    findings.warn(at, f"No stage produces '{short(name)}'. Did you mean '{short(guess)}'?")
            elif first_producer[name] == position and name not in contested:
                findings.error(at, f"{start} but only produces it itself. Read the output of an earlier stage.")
            elif depends_on.isdisjoint(producers[name]):
                findings.error(at, f"{start} but doesn't depend on the stage that produces it.")
                if name not in contested:
                    producer = _lower(drafts[first_producer[name]].title)
                    findings.warn(at, f"{draft.title} should depend on {producer}, which produces '{short(name)}'.")
                    missing.append((position, first_producer[name], name))
    return missing


def _lower(title: str) -> str:
    return title[0].lower() + title[1:]


class _Names:
    """Finds the name that was meant, at a cost that does not grow with their number."""

    def __init__(self, names: Collection[str]) -> None:
        self._by_start = sorted(names)
        self._by_end = sorted(name[::-1] for name in names)
        self._guesses_left = _MOST_COMPARED

    def nearest(self, name: str, but: str = "") -> str | None:
        self._guesses_left -= 1
        if self._guesses_left < 0:
            return None
        near = self._by_start
        if len(near) > _MOST_COMPARED:
            # One slip leaves the start or the end of a name as it was.
            near = _around(near, name) + [each[::-1] for each in _around(self._by_end, name[::-1])]
        return nearest(name, (each for each in near if each != but), 0.6)


def _around(names: list[str], name: str) -> list[str]:
    position = bisect.bisect(names, name)
    return names[max(position - 4, 0) : position + 4]
