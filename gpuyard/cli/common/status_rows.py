"""The rows of a run's table of tasks. Pure."""

from collections import defaultdict
from collections.abc import Sequence

from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import hostlist

from gpuyard.core.status import State, TaskStatus

_MOST_ROWS = 50
_WIDEST = 40


def rows(tasks: Sequence[TaskStatus]) -> tuple[list[list[str]], int]:
    """Return the rows, and how many tasks they leave out. In a large run, an array's like tasks share a row."""
    if sum(task.index is not None for task in tasks) <= _MOST_ROWS:
        return [_row([task]) for task in tasks], 0
    groups: defaultdict[object, list[TaskStatus]] = defaultdict(list)
    for task in tasks:
        groups[task.job, task.state, task.exit_code, task.reason].append(task)
    dull = (State.SUCCEEDED, State.PENDING, State.SKIPPED)
    arrays = [key for key, group in groups.items() if group[0].index is not None]
    left_out = set(sorted(arrays, key=lambda key: groups[key][0].state in dull)[_MOST_ROWS:])
    shown = [_row(group) for key, group in groups.items() if key not in left_out]
    return shown, sum(len(groups[key]) for key in left_out)


def _row(tasks: Sequence[TaskStatus]) -> list[str]:
    task = tasks[0]
    label, nodes = task.label, task.nodes
    if len(tasks) > 1:
        label = f"{task.job}{_cut(hostlist.compress(f'n{each.index}' for each in tasks)[1:])} ({len(tasks):,} tasks)"
        places = {each.nodes for each in tasks if each.nodes}
        nodes = _cut(hostlist.compress({name for place in places for name in hostlist.expand(place)}))
    code = "-" if task.exit_code is None else str(task.exit_code)
    return [label, task.scheduler_id or "-", task.state, code, nodes or "-", task.reason]


def _cut(text: str) -> str:
    return text if len(text) <= _WIDEST else f"{text[:_WIDEST].rpartition(',')[0]},...{']' * text.endswith(']')}"
