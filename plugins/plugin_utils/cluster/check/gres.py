"""GRES across the cluster: GresTypes, each node's Gres=, and gres.conf for each kind of node."""

import re
from collections.abc import Hashable

from ....module_utils.slurm.config import GresLine, node_gres, parse_count
from ....module_utils.slurm.release import Release
from ....module_utils.slurm.syntax import Line, shorten
from .gres_line import SHARED, SLURMD_REFUSES, judge_autodetect, judge_line
from .gres_node import Node, Problem, judge_against_slurm_conf, judge_lines_together
from .nodes import layout_of
from .report import REFUSES, Report, Severity, Verdict, nearest


def check_gres(report: Report) -> None:
    config = report.config
    # Without the whole of slurm.conf, nothing can be said to be missing from it.
    compare = "slurm.conf" in config.files and config.complete
    _check_lines(report, compare)
    _check_autodetect(report)
    if compare:
        _check_types(report)
        _check_node_lines(report)
        _check_shared_beside_mig(report)
    if "gres.conf" in config.files:
        _check_nodes(report, compare)
    elif report.has_gpus:
        report.warning(
            ("gres.conf", None),
            "slurm.conf has GPUs, but there is no gres.conf here. A node that lacks it finds no GPU and is drained.",
            "Write one, or copy the nodes' gres.conf here and check again.",
        )


def _check_lines(report: Report, compare: bool) -> None:
    config = report.config
    types = report.items("grestypes")
    # Lines that differ only in NodeName share one `options`.
    verdicts: dict[int, list[Verdict]] = {}
    done: set[int] = set()
    for node, lines in config.gres_lines.items():
        if compare and node is not None and node not in config.nodes and "maxnodecount" not in config.settings:
            message = "This line is for a node that slurm.conf does not define, so it has no effect there."
            report.warning(lines[0].line, message, "Use the name from NodeName in slurm.conf.", [node])
        for gres in lines:
            if id(gres) in done:
                continue
            done.add(id(gres))
            if id(gres.options) not in verdicts:
                verdicts[id(gres.options)] = list(judge_line(gres, report.release))
            for severity, message, fix in verdicts[id(gres.options)]:
                report.add(severity, gres.line, message, fix)
            if compare and gres.name and gres.name not in types:
                report.add(
                    _unlisted(gres.name),
                    gres.line,
                    f"Name={shorten(gres.name)} is not in slurm.conf's GresTypes, so Slurm ignores this line.",
                    _types_fix(gres.name, types),
                )


def _check_autodetect(report: Report) -> None:
    config = report.config
    if config.autodetect:
        for severity, message, fix in judge_autodetect(config.autodetect.value, report.release):
            report.add(severity, config.autodetect, message, fix)
    for name, lines in config.gres_lines.items():
        own = [gres for gres in lines if name and "autodetect" in gres.options]
        for gres in own[1:]:
            if gres.options["autodetect"].lower() != own[0].options["autodetect"].lower():
                message = f"A node is given two different AutoDetect modes. {SLURMD_REFUSES}"
                report.error(gres.line, message, "Keep one.", [str(name)])
    for name, node in config.nodes.items() if report.items("grestypes") else ():
        if node.get("state", "").lower().startswith("cloud") and config.autodetect_of(name):
            fatal = report.release < Release(23, 11)
            effect = "slurmctld refuses to start" if fatal else "slurmctld logs an error and skips its gres.conf lines"
            report.add(
                "error" if fatal or "gpu" in node.get("gres", "") else "warning",
                config.node_lines[name],
                f"gres.conf has AutoDetect for a node with State=CLOUD. {effect}.",
                "Add NodeName=<these nodes> AutoDetect=off to gres.conf, and list their GPUs with File.",
                [name],
            )


def _check_types(report: Report) -> None:
    types = report.items("grestypes")
    for name in SHARED:
        if name in types and "gpu" not in types:
            report.error(report.at("grestypes"), f"GresTypes has {name} without gpu. {REFUSES}", "Add gpu.")
    if report.config.autodetect and "gpu" in types and report.config.nodes and not report.has_gpus:
        report.warning(
            report.config.autodetect,
            "AutoDetect is set, but no node has a gpu in its Gres. slurmd ignores GPUs that slurm.conf does not count.",
            "Add Gres=gpu:<count> to each GPU node's line in slurm.conf.",
        )


def _check_shared_beside_mig(report: Report) -> None:
    shared = [name for name in report.items("grestypes") if name in SHARED]
    if not shared or report.release >= Release(23, 2):
        return
    nodes = [
        node
        for node in report.config.nodes
        if any(gres.name == "gpu" and "multiplefiles" in gres.options for gres in report.config.gres_of(node))
    ]
    if nodes:
        report.error(
            report.at("grestypes"),
            f"With {shared[0]} in GresTypes, Slurm {report.release} takes each file of a MultipleFiles GPU (a MIG "
            "instance) for a GPU of its own, and jobs get the wrong one or none.",
            "Do without shared GPUs or without MIG in this cluster, or use Slurm 23.02 or later.",
            nodes,
        )


def _check_node_lines(report: Report) -> None:
    types = report.items("grestypes")
    verdicts: dict[str, list[Verdict]] = {}
    for name, node in report.config.nodes.items():
        text = node.get("gres", "")
        if text not in verdicts:
            verdicts[text] = _judge_gres_value(text, types)
        for severity, message, fix in verdicts[text]:
            report.add(severity, report.config.node_lines[name], message, fix, [name])


def _judge_gres_value(text: str, types: list[str]) -> list[Verdict]:
    faults: list[Verdict] = []
    for item in _malformed(text):
        message = f'"{shorten(item)}" in Gres does not end in a count, so Slurm misreads or drops it.'
        faults.append(("error", message, "Write name:count or name:type:count, as in gpu:a100:4."))
    counts = node_gres(text)
    for name in dict.fromkeys(name for name, _ in counts):
        kinds = {kind for (other, kind), count in counts.items() if other == name and count}
        if name not in types and name != "(null)":
            message = f"Gres has {shorten(name)}, which GresTypes lacks. No job can ask for it."
            faults.append((_unlisted(name), message, _types_fix(name, types)))
        elif None in kinds and len(kinds) > 1:
            message = f"Gres has {shorten(name)} both with and without a type. {SLURMD_REFUSES}"
            faults.append(("error", message, "Give each a type."))
    return faults


def _malformed(text: str) -> list[str]:
    items = []
    for item in re.sub(r"\([^()]*\)", "", text).split(","):
        parts = [part for part in item.split(":")[1:] if part.lower() != "no_consume"]
        if parts and parse_count(parts[-1]) is None and (len(parts) > 1 or parts[-1][:1].isdigit()):
            items.append(item)
    return items


def _unlisted(name: str) -> Severity:
    """How much it matters that GresTypes lacks `name`: a slip for "gpu" loses GPUs."""
    return "error" if nearest(name, ("gpu", *SHARED)) else "warning"


def _types_fix(name: str, types: list[str]) -> str:
    close = None if name == "gpu" else nearest(name, types[:100])
    return f"Did you mean {shorten(close)}?" if close else f"Write GresTypes={shorten(','.join([*types, name]))}."


def _check_nodes(report: Report, compare: bool) -> None:
    config = report.config
    alike: dict[Hashable, list[str]] = {}
    for name in dict.fromkeys([*config.nodes, *filter(None, config.gres_lines)]) or [""]:
        node = config.nodes.get(name, {})
        lines = tuple(id(gres.options) for gres in config.gres_lines.get(name, ()))
        alike.setdefault((lines, node.get("gres"), layout_of(node) if node else None), []).append(name)

    types = report.items("grestypes")
    mismatches: list[tuple[list[str], list[Problem]]] = []
    for names in alike.values():
        options = config.nodes.get(names[0], {})
        node_gres_counts = node_gres(options.get("gres", ""))
        kind = Node(
            report.release,
            [gres for gres in config.gres_of(names[0]) if gres.name in types or not compare],
            {key: count for key, count in node_gres_counts.items() if key[0] in types},
            layout_of(options) if options else None,
            config.autodetect_of(names[0]),
        )
        _report(report, names, list(judge_lines_together(kind)))
        if compare and names[0] in config.nodes and not _malformed(options.get("gres", "")):
            mismatches.append((names, list(judge_against_slurm_conf(kind))))

    # A gres.conf without NodeName is often one node's own file, so it need only fit some of the nodes.
    fits_some = any(
        config.nodes[names[0]].get("gres") and all(problem.severity != "error" for problem in problems)
        for names, problems in mismatches
    )
    one_nodes_file = (
        list(config.gres_lines) == [None]
        and not report.config.configless
        and (fits_some or "maxnodecount" in config.settings)
    )
    for names, problems in mismatches:
        _report(report, names, [_if_shared(problem) for problem in problems] if one_nodes_file else problems)


def _if_shared(problem: Problem) -> Problem:
    if problem.severity == "warning":
        return problem
    message = f"If this gres.conf, which has no NodeName, is on every node: {problem.message}"
    return problem._replace(severity="warning", message=message)


def _report(report: Report, names: list[str], problems: list[Problem]) -> None:
    """Report what was found on the first of `names` for each of them, at that node's own lines."""
    if not problems:
        return
    config = report.config
    places = {id(gres): index for index, gres in enumerate(config.gres_lines.get(names[0], ()))}

    def line_for(name: str, gres: GresLine | None) -> Line:
        if gres is None:
            return config.node_lines[name]
        return config.gres_lines[name][places[id(gres)]].line if id(gres) in places else gres.line

    for severity, gres, message, fix in problems:
        for name in names:
            report.add(severity, line_for(name, gres), message, fix, filter(None, [name]))
