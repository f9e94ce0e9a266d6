"""The monitor in a terminal."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.text import printable
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm import hostlist
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

View = Mapping[str, Any]

# Told apart by shape too, for a terminal without colours.
_CELLS = {"used": ("█", "blue"), "free": ("░", "green"), "unavailable": ("x", "red"), "unknown": ("?", "dim")}
_STATES = {"running": "blue", "pending": "yellow", "succeeded": "green", "cancelled": "dim", "skipped": "dim"}
_BAR = 16
_SINGLE_NODES = 16
_WIDTH_OF_A_FILE = 160
_LONGEST = 40


@dataclass(frozen=True)
class _Part:
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]


def echo(view: View) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = _WIDTH_OF_A_FILE
    console.print(render(view))


def follow(look: Callable[[], View]) -> None:
    with Live(screen=True, auto_refresh=False) as live:
        while True:
            live.update(render(look(), live.console), refresh=True)
            time.sleep(1)


def render(view: View, screen: Console | None = None) -> RenderableType:
    """To fit a screen, the longest tables are cut, and say by how much."""
    head = list(_head(view))
    parts = [*_cluster(view["cluster"]["data"] or {}), _runs(view["runs"]["data"] or {})]
    parts = [part for part in parts if part.rows]
    most = max((len(part.rows) for part in parts), default=0)
    if screen:
        room = screen.height - sum(len(line.wrap(screen, screen.width)) for line in head)
        most = min(most, room)
        while most > 1 and sum(1 + 1 + min(len(part.rows), most) for part in parts) > room:
            most -= 1
    tables = (_table(part, max(most, 1), one_line=bool(screen)) for part in parts)
    return Group(*head, *(each for table in tables for each in (Text(), table)))


def _head(view: View) -> Iterator[Text]:
    cluster = view["cluster"]
    where = " at ".join(filter(None, [view["backend"], view["host"]]))
    age = "" if cluster["age_s"] is None else f", polled {_duration(cluster['age_s'])} ago"
    yield Text.assemble(("gpuyard monitor  ", "bold"), _text(where + age))
    for feed, what in ((cluster, "the cluster"), (view["runs"], "your runs")):
        if feed["age_s"] is None:
            words = f"Nothing is known of {what}. {feed['error']}" if feed["error"] else f"Asking about {what}..."
            yield _text(words, "bold red" if feed["error"] else "dim")
        elif feed["stale"]:
            why = feed["error"] or "No answer yet."
            yield _text(f"STALE: what you see of {what} is {_duration(feed['age_s'])} old. {why}", "bold red")
    for problem in (view["runs"]["data"] or {}).get("problems", ()):
        yield _text(problem, "red")
    if cluster["data"]:
        gpus = cluster["data"]["gpus"]
        kinds = [kind for kind in _CELLS if gpus[kind] or (kind in ("used", "free") and not gpus["unknown"])]
        counts = (Text(f"{_CELLS[kind][0]} {gpus[kind]} {kind}", _CELLS[kind][1]) for kind in kinds)
        yield Text("   ").join([Text(f"{gpus['total']} GPU{'s' * (gpus['total'] != 1)}"), *counts])
        if use := cluster["data"]["use"]:
            yield _real_use(use)
        if problem := cluster["data"]["use_problem"]:
            yield _text(problem, "red")


def _real_use(use: View) -> Text:
    title = "Simulated use" if use["simulated"] else "Real use"
    parts = [Text(f"{title} {_percent(use['percent'])}")]
    if use["measured"]:
        parts.append(Text(f"{use['held_idle']} held idle", "yellow" if use["held_idle"] else ""))
    if use["not_measured"]:
        parts.append(Text(f"{use['not_measured']} not measured", "dim"))
    return Text("   ").join(parts)


def _cluster(data: View) -> Iterator[_Part]:
    def counts(group: View) -> list[object]:
        return [_bar(group), *("?" if group["unknown"] else group[key] for key in ("used", "free")), group["total"]]

    def load(*cells: str) -> Sequence[str]:
        return cells if data.get("use") else ()

    amounts = ("GPUS", "USED", "FREE", "TOTAL")
    partitions = data.get("partitions", ())
    yield _Part(("PARTITION", *amounts, "NODES"), [[each["name"], *counts(each), each["nodes"]] for each in partitions])
    yield _Part(
        ("NODE", *amounts, *load("LOAD"), "TYPE", "STATE"),
        [
            [names, *counts(node), *load(_load_of(alike)), ",".join(node["types"]), _node_state(node)]
            for names, alike in _alike(data)
            for node in alike[:1]
        ],
    )
    yield _Part(
        ("IDLE JOB", "NAME", "USER", "IDLE GPUS", "FOR", "WHICH"),
        [_idle_job(job) for job in (data.get("use") or {}).get("idle_jobs", ())],
    )
    yield _Part(
        ("USER", "GPUS", "RUNNING", "WAITING", "GPUS WANTED"),
        [
            [user["name"], _gpus(user), user["running"], user["waiting"], user["gpus_wanted"]]
            for user in data.get("users") or ()
        ],
    )
    # Apart, or on a busy cluster no waiting job would fit on the screen.
    for waiting, first, last in ((False, "JOB", "NODES"), (True, "WAITING JOB", "WHY IT WAITS")):
        extra = () if waiting else load("LOAD")
        rows = [_job(job, bool(extra)) for job in data.get("queue") or () if job["waiting"] == waiting]
        yield _Part((first, "NAME", "USER", "GPUS", *extra, "TIME", last), rows)


def _idle_job(job: View) -> list[object]:
    return [
        _text(job["id"], "yellow"),
        job["name"],
        job["user"],
        f"{len(job['idle'])} of {job['gpus']}",
        _duration(min(gpu["seconds"] for gpu in job["idle"])),
        " ".join(f"{gpu['node']}:{gpu['index']}" for gpu in job["idle"]),
    ]


def _percent(value: int | None) -> str:
    return "?" if value is None else f"{value}%"


def _load_of(nodes: Sequence[View]) -> str:
    known = [node["use_percent"] for node in nodes if node["use_percent"] is not None]
    return _percent(round(sum(known) / len(known)) if known else None) if nodes[0]["total"] else ""


def _job(job: View, with_load: bool) -> list[object]:
    state = "" if job["state"] in ("running", "pending") else job["state"]
    return [
        *(job[key] for key in ("id", "name", "user")),
        (f"{job['tasks']} x " if job["tasks"] > 1 else "") + _gpus(job),
        *([_percent(job["use_percent"]) if job["gpus"] else ""] if with_load else []),
        _duration(job["seconds"]),
        ": ".join(filter(None, [job["nodes"], state, job["reason"]])),
    ]


def _alike(data: View) -> list[tuple[str, list[View]]]:
    """Those out of service first, then the emptiest. On a large cluster, nodes that look the same share a row."""
    nodes = data.get("nodes", ())
    if len(nodes) <= _SINGLE_NODES:
        return [(node["name"], [node]) for node in sorted(nodes, key=lambda node: node["available"])]
    groups: dict[str, list[View]] = {}
    for node in sorted(nodes, key=lambda node: (node["available"], -node["free"])):
        looks = {**node, "name": "", "partitions": "", "use": "", "use_percent": node["use_percent"] is None}
        groups.setdefault(repr(looks), []).append(node)
    return [
        (f"{len(group)} x " * (len(group) > 1) + hostlist.compress(node["name"] for node in group), group)
        for group in groups.values()
    ]


def _node_state(node: View) -> Text:
    why = node["reason"] or ("no free CPU" if node["full"] and node["unavailable"] else "")
    return _text(": ".join(filter(None, [node["state"], why])), "" if node["available"] else "red")


def _runs(data: View) -> _Part:
    rows = []
    for run in data.get("runs", ()):
        detail = run["reason"]
        if len(run["tasks"]) > 1:
            detail = ", ".join(f"{count} {state}" for state, count in run["counts"].items())
        if run["stale"] and run["age_s"] is not None:
            detail = f"STALE: {_duration(run['age_s'])} old"
        rows.append([run["id"], run["name"], _text(run["state"], _STATES.get(run["state"], "red")), detail])
    return _Part(("YOUR RUN", "NAME", "STATE", ""), rows)


def _table(part: _Part, most: int, one_line: bool) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    *first, last = part.headings
    for heading in first:
        table.add_column(heading, no_wrap=True, max_width=_LONGEST // 2 + 4 if one_line else _LONGEST)
    # Only a column that may wrap gives way on a narrow screen, so the last one's cells are kept to a line instead.
    hidden = len(part.rows) - most
    table.add_column(_line(Text(last + (f"  (+{hidden} rows)" if hidden > 0 else "")), one_line), overflow="fold")
    for row in part.rows[:most]:
        table.add_row(*(_line(cell if isinstance(cell, Text) else _text(str(cell)), one_line) for cell in row))
    return table


def _line(text: Text, one_line: bool) -> Text:
    if one_line:
        text.no_wrap, text.overflow = True, "ellipsis"
    return text


def _text(words: str, style: str = "") -> Text:
    """As Text, brackets are no markup."""
    return Text(printable(words), style)


def _bar(gpus: View) -> Text:
    scale = min(1, _BAR / (gpus["total"] or 1))
    cells = ((mark * max(round(gpus[kind] * scale), gpus[kind] > 0), style) for kind, (mark, style) in _CELLS.items())
    return Text.assemble(*cells)


def _gpus(holder: View) -> str:
    return str(holder["gpus"]) + (f" + {holder['shards']} shards" if holder["shards"] else "")


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    unit, name = next(each for each in ((86400, "d"), (3600, "h"), (60, "min"), (0, "s")) if seconds >= 2 * each[0])
    return f"{int(seconds // (unit or 1))} {name}"
