"""The tables in docs/backends/README.md follow from the declarations. GPUYARD_RECORD=1 rewrites them."""

import os
import re
from pathlib import Path

from gpuyard.backends.registry import BACKENDS
from gpuyard.burn_in import request as burn_in
from gpuyard.core.capabilities import OPTIONS, TRAITS, describe
from gpuyard.formats.experiments import experiment
from gpuyard.formats.models.run import options as models
from gpuyard.formats.nccl import request as nccl
from gpuyard.formats.pipelines.run import options as pipelines

PAGE = Path(__file__).parents[3] / "docs/backends/README.md"
FORMATS = {"experiment": experiment, "pipeline": pipelines, "model": models, "nccl": nccl, "burn-in": burn_in}


def table(heading, rows):
    lines = [[heading, *(f"`{name}`" for name in BACKENDS)], ["---"] * (len(BACKENDS) + 1)]
    lines += [[title, *cells] for title, cells in rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def title(name):
    words = re.sub(r"--[\w=-]+( TYPE:N)?", r"`\g<0>`", describe(name))
    return words[0].upper() + words[1:]


def cells(name):
    return tuple("yes" if each.has(name) else "warns" if name in each.ignores else "no" for each in BACKENDS.values())


def option_rows():
    """The options of pods, and those of VMs, share a row where their cells agree."""
    rows = {}
    for name in OPTIONS:
        part = name.partition(".")[0]
        rows.setdefault((part if part in ("pod", "vm") else name, cells(name)), []).append(title(name))
    for (_, row), (first, *others) in rows.items():
        named = ", ".join([first, *(each.rpartition(" option ")[2] for each in others)])
        yield named.replace(" option ", " options ") if others else named, row


def tables():
    declared = BACKENDS.values()
    formats = [("`submit`", ["yes"] * len(BACKENDS))]
    formats += [
        (f"`{name}`", ["no" if module.NEEDS.lacking(each) else "yes" for each in declared])
        for name, module in FORMATS.items()
    ]
    traits = [("Images come from", [each.images.value for each in declared])]
    traits += [("Every job needs an image", ["yes" if each.needs_image else "no" for each in declared])]
    traits += [(title(name), cells(name)) for name in TRAITS]
    return {
        "formats": table("Command", formats),
        "traits": table("The backend has", traits),
        "options": table("A job asks for", option_rows()),
    }


def test_the_tables_are_current():
    page = wanted = PAGE.read_text()
    for name, text in tables().items():
        before, start, rest = wanted.partition(f"<!-- generated: {name} -->\n")
        _, end, after = rest.partition("<!-- end -->\n")
        assert start and end, f"the page has no place for the table of {name}"
        wanted = f"{before}{start}\n{text}\n{end}{after}"
    if os.environ.get("GPUYARD_RECORD") == "1":
        PAGE.write_text(page := wanted)

    assert page == wanted, "Run this test with GPUYARD_RECORD=1."
