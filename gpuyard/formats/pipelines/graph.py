"""Order and cycles among stages. Stages are numbers, and `needs[n]` are those that n waits for. Nothing recurses."""

import heapq
from collections import deque
from collections.abc import Collection, Iterator, Sequence

Needs = Sequence[Collection[int]]


def ordered(needs: Needs) -> list[int]:
    """Put each after what it needs, and otherwise the lowest first. What is on or behind a cycle is left out."""
    needed_by = _reversed(needs)
    waiting = [len(each) for each in needs]
    ready = [stage for stage, count in enumerate(waiting) if not count]
    order = []
    while ready:
        order.append(stage := heapq.heappop(ready))
        for later in needed_by[stage]:
            waiting[later] -= 1
            if not waiting[later]:
                heapq.heappush(ready, later)
    return order


def cycles(needs: Needs) -> Iterator[list[int]]:
    """Yield one shortest cycle through the first stage of each knot, with that stage at both ends."""
    knot = _knots(needs)
    done = set()
    for first in range(len(needs)):
        if knot[first] in done:
            continue
        done.add(knot[first])
        reached_from: dict[int, int] = {}
        queue = deque([first])
        while queue and first not in reached_from:
            stage = queue.popleft()
            for other in needs[stage]:
                if knot[other] == knot[first] and other not in reached_from:
                    reached_from[other] = stage
                    queue.append(other)
        if first in reached_from:
            path = [first, reached_from[first]]
            while path[-1] != first:
                path.append(reached_from[path[-1]])
            yield path[::-1]


def closing_cycles(needs: Needs, wanted: Sequence[tuple[int, int]]) -> set[tuple[int, int]]:
    """Add each (stage, what it needs) of `wanted` in turn, and return those left out since they would close a cycle."""
    everything = [list(each) for each in needs]
    for stage, other in wanted:
        everything[stage].append(other)
    # A cycle stays within a knot, so the searches need no other links.
    knot = _knots(everything)
    forward = [[other for other in each if knot[other] == knot[stage]] for stage, each in enumerate(needs)]
    backward = _reversed(forward)
    refused = set()
    for stage, other in wanted:
        if knot[stage] != knot[other]:
            continue
        # From both ends by turns, since either search settles it and one is often far shorter.
        searches = zip(_reachable(forward, other), _reachable(backward, stage), strict=False)
        if any(ahead == stage or behind == other for ahead, behind in searches):
            refused.add((stage, other))
        else:
            forward[stage].append(other)
            backward[other].append(stage)
    return refused


def _reversed(needs: Needs) -> list[list[int]]:
    needed_by: list[list[int]] = [[] for _ in needs]
    for stage, each in enumerate(needs):
        for other in each:
            needed_by[other].append(stage)
    return needed_by


def _reachable(links: Needs, first: int) -> Iterator[int]:
    seen, queue = {first}, deque([first])
    while queue:
        yield (stage := queue.popleft())
        for other in links[stage]:
            if other not in seen:
                seen.add(other)
                queue.append(other)


def _knots(needs: Needs) -> list[int]:
    """Give the same number to stages that can all reach each other (Kosaraju's two passes)."""
    finished, seen = [], [False] * len(needs)
    stack: list[tuple[int, Iterator[int]]] = [(-1, iter(range(len(needs))))]
    while stack:
        other = next((other for other in stack[-1][1] if not seen[other]), None)
        if other is None:
            finished.append(stack.pop()[0])
        else:
            seen[other] = True
            stack.append((other, iter(needs[other])))
    needed_by, knot = _reversed(needs), [-1] * len(needs)
    for first in reversed(finished[:-1]):
        members = [first]
        while members:
            if knot[stage := members.pop()] < 0:
                knot[stage] = first
                members += needed_by[stage]
    return knot
