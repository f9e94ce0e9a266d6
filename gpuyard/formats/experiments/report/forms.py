"""A ranking as a table, JSON, CSV and a page. Pure."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.tables import aligned
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.text import printable
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.experiments.ranking import (
    OK,
    STATE_LABELS,
    UNFINISHED,
    Evaluation,
    Ranking,
    shown,
)

from gpuyard.formats.experiments.experiment import Experiment
from gpuyard.formats.experiments.report.failures import Failure, described
from gpuyard.report.cells import guarded

FORMAT = 1
_PRINTED_GOOD, _PRINTED_BAD = 10, 5


def verdict(ranking: Ranking) -> str:
    return "succeeded" if ranking.passed else "unfinished" if set(ranking.counts) - {OK} == {UNFINISHED} else "failed"


def as_json(ranking: Ranking, run_id: str | None, failures: Sequence[Failure]) -> dict[str, Any]:
    evaluations = [
        {
            "rank": each.rank,
            "name": each.name,
            "state": each.state,
            # JSON has no NaN or infinity.
            "parameters": json.loads(json.dumps(each.parameters), parse_constant=str),
            "scores": each.scores,
            "trials": [{"seed": t.seed, "state": t.state, "note": t.note, "scores": t.scores} for t in each.readings],
        }
        for each in ranking.evaluations
    ]
    return {
        "format": FORMAT,
        "run": run_id,
        "passed": ranking.passed,
        "rules": asdict(ranking.rules) | {"maximize": ranking.rules.highest_first},
        "counts": ranking.counts,
        "problems": ranking.problems,
        "best": ranking.best and ranking.best.name,
        "no_best": ranking.no_best or None,
        "failures": [asdict(each) for each in failures],
        "evaluations": evaluations,
    }


def as_csv(ranking: Ranking) -> str:
    metrics, names, text = ranking.metrics, _parameters(ranking), io.StringIO()
    heading = ["format", "rank", "name", "state", "seeds_ok", "seeds", "note"]
    rows: list[Sequence[object]] = [[*heading, *(f"metric.{m}" for m in metrics), *(f"parameter.{n}" for n in names)]]
    for each in ranking.evaluations:
        values = [*(each.scores.get(name, "") for name in metrics), *(each.parameters.get(name, "") for name in names)]
        seeds = len(each.good), len(each.readings)
        rows.append([FORMAT, each.rank or "", each.name, each.state, *seeds, each.note, *values])
    # Quoted, so that a spreadsheet which splits at semicolons starts no cell inside one.
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([guarded(str(cell)) for cell in row] for row in rows)
    return text.getvalue()


def as_text(ranking: Ranking) -> str:
    heading, rows = _table(ranking)
    good = [cells for each, cells in rows if each.state == OK][:_PRINTED_GOOD]
    bad = [cells for each, cells in rows if each.state != OK][:_PRINTED_BAD]
    lines = aligned([heading, *good, *bad])
    if left := len(rows) - len(good) - len(bad):
        lines.append(f"... and {left:,} more in ranking.csv")
    if order := _order(ranking):
        lines.append(printable(f"Ranked by {order}."))
    return "\n".join([*lines, *map(printable, ranking.summary())])


def as_html(ranking: Ranking, plan: Experiment, run_id: str | None, failures: Sequence[Failure]) -> str:
    from gpuyard.formats.experiments.report import plots
    from gpuyard.report.pages import template

    heading, rows = _table(ranking)
    facts = [
        ("Project", plan.project),
        ("Purpose", plan.purpose),
        ("Run", run_id),
        ("Type", f"{plan.search_type} search" if plan.search_type else plan.type),
        ("Seeds", ", ".join(str(seed) for seed in plan.seeds if seed is not None)),
        ("Ranked by", _order(ranking)),
    ]
    return template(Path(__file__).with_name("report.html.j2"), printable).render(
        plan=plan,
        ranking=ranking,
        verdict=verdict(ranking),
        facts=facts,
        failures=described(failures, Path()),
        heading=heading,
        rows=rows,
        drawing=plots,
    )


def _order(ranking: Ranking) -> str:
    if not (rules := ranking.rules).metrics or ranking.no_best or rules.highest_first is None:
        return ""
    direction = "highest first" if rules.highest_first else "lowest first"
    direction += "" if rules.maximize is None else f" (max_objective: {str(rules.maximize).lower()})"
    return f"{rules.problem_type} {rules.metrics[0]}, {direction}, {rules.aggregate} over seeds"


def _parameters(ranking: Ranking) -> list[str]:
    return list(dict.fromkeys(name for each in ranking.evaluations for name in each.parameters))


def _table(ranking: Ranking) -> tuple[list[str], list[tuple[Evaluation, list[str]]]]:
    metrics, names, rows = ranking.metrics, _parameters(ranking), []
    for each in ranking.evaluations:
        values = [*(each.scores.get(m, "-") for m in metrics), *(each.parameters.get(name, "-") for name in names)]
        state = f"{STATE_LABELS[each.state]}{each.note and f' ({each.note})'}"
        seeds = f"{len(each.good)}/{len(each.readings)}"
        rows.append((each, [str(each.rank or "-"), each.name, *map(shown, values), seeds, state]))
    return ["RANK", "NAME", *metrics, *names, "SEEDS", "STATE"], rows
