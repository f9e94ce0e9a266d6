"""param_search_args, in its three blocks or flat as in older files."""

import json
from dataclasses import replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.experiments import ranking
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.hostlist import LIMIT
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Field

from gpuyard.formats.experiments.experiment import Rules
from gpuyard.formats.experiments.read.keys import either, unused
from gpuyard.formats.experiments.read.spec import GRID, RANDOM, Parameter, Search, Spec
from gpuyard.formats.experiments.run import configs, schedule

_ADAPTIVE = ("SMBO", "Nevergrad", "Coordinate", "Halving", "Hyperband", "PBT")
# Each key with its older spellings.
_BLOCKS = {
    "search_logging": (
        ("eval_metrics",),
        ("max_objective", "maximize_objective"),
        ("problem_type",),
        ("aggregate_seeds",),
        ("reload_log",),
        ("no_results_logging",),
        ("verbose_log", "verbose_logging"),
        ("hyperlog_fname",),
    ),
    "search_resources": (
        ("num_search_batches",),
        ("num_evals_per_batch", "num_iter_per_batch"),
        ("num_total_evals",),
        ("max_running_jobs",),
        ("num_seeds_per_eval", "num_evals_per_iter"),
        ("random_seeds",),
    ),
    "search_config": (
        ("search_type",),
        ("search_schedule",),
        ("search_params", "params_to_search"),
        ("smbo_config",),
    ),
}


def refuse_type(field: Field, name: str) -> None:
    field.error(
        f"the search type {name} is not supported, since it chooses trials from earlier results, and gpuyard queues "
        f"all of them at once. Use {GRID} or {RANDOM}."
    )


def read_seeds(listed: Field, count: Field) -> tuple[int, ...] | int:
    number = count.integer(least=1, most=LIMIT)
    if not listed.given:
        return number or 1
    seeds = [item.required().integer(least=0) for item in listed.items(lone=True)]
    if not seeds or (None not in seeds and len(set(seeds)) < len(seeds)):
        listed.error("needs at least one seed, and each only once. Correct the list.")
    if number and number != len(seeds):
        unused(count, f"random_seeds has {len(seeds)}")
    return tuple(seed or 0 for seed in seeds)


def read_search(block: Field, spec: Spec) -> Spec:
    """Return `spec` with the search, and with its rules, seeds and limit."""
    keys = _keys(block)
    rules = _rules(keys)
    seeds = read_seeds(keys["random_seeds"], keys["num_seeds_per_eval"])
    named = str(keys["search_type"].required().value).strip().lower()
    if adaptive := next((each for each in _ADAPTIVE if each.lower() == named), None):
        refuse_type(keys["search_type"], adaptive)
    kind = None if adaptive else keys["search_type"].choice((GRID, RANDOM))
    if not kind:
        return replace(spec, rules=rules, seeds=seeds)
    for field in (keys["smbo_config"], block["search_config"]["search_config"]):
        unused(field, f"a {kind} search has no settings")
    faults = len(block.document.errors)
    parameters = _parameters(keys["search_params"], kind, spec.text)
    evaluations, per_batch, counted = _budget(keys)
    sound = len(block.document.errors) == faults
    if kind == RANDOM and not evaluations and sound:
        keys["num_total_evals"].error("is missing. Add it, or num_search_batches and num_evals_per_batch.")
    if kind == GRID and sound:
        size = schedule.grid_size(parameters)
        if evaluations and evaluations != size:
            what = f"only its first {evaluations:,} run" if evaluations < size else "each runs once"
            counted.warn(f"makes {evaluations:,} evaluations, and the grid has {size:,} points, so {what}.")
        evaluations = min(evaluations or size, size)
    at_once = keys["max_running_jobs"].integer(least=1)
    if not at_once and per_batch:
        at_once = per_batch * (seeds if isinstance(seeds, int) else len(seeds))
    search = Search(kind, parameters, evaluations, per_batch)
    return replace(spec, search=search, rules=rules, seeds=seeds, max_running=at_once)


def _keys(block: Field) -> dict[str, Field]:
    block.expect([*_BLOCKS, *(name for keys in _BLOCKS.values() for names in keys for name in names)])
    found = {}
    for part, keys in _BLOCKS.items():
        block[part].expect([name for names in keys for name in names] + [part] * (part == "search_config"))
        for names in keys:
            found[names[0]] = either(*(holder[name] for holder in (block[part], block) for name in names))
    return found


def _rules(keys: dict[str, Field]) -> Rules:
    if keys["reload_log"].flag():
        unused(keys["reload_log"], "every trial runs. To run only what an earlier run left undone, give --resume")
    if keys["verbose_log"].flag():
        unused(keys["verbose_log"], "the ranking is always printed")
    unused(keys["hyperlog_fname"], "no pickle is written. The ranking is in the report")
    metrics = tuple(dict.fromkeys(filter(None, (item.text() for item in keys["eval_metrics"].items(lone=True)))))
    direction = keys["max_objective"]
    order = ranking.Rules(metrics, direction.flag())
    if metrics and not keys["no_results_logging"].flag():
        if order.highest_first is None and not direction.given:
            direction.error(
                f'is missing, and the name "{metrics[0]}" does not say which way is better. '
                "Write true if higher is, or false if lower is."
            )
        elif note := order.direction_note():
            direction.warn(note)
    return Rules(
        metrics,
        order.maximize,
        keys["problem_type"].choice(("final", "best", "mean")) or "final",
        keys["aggregate_seeds"].choice(("mean", "p10", "p25", "p50", "p75", "p90")) or "mean",
        not keys["no_results_logging"].flag(),
    )


def _budget(keys: dict[str, Field]) -> tuple[int | None, int | None, Field]:
    """How many evaluations, how many in a batch, and the key that says so."""
    total, batches, each = keys["num_total_evals"], keys["num_search_batches"], keys["num_evals_per_batch"]
    timing = keys["search_schedule"].choice(("sync", "async"))
    if total.given and not (timing == "sync" and batches.given):
        for field in (batches, each):
            unused(field, "num_total_evals is given")
        return total.integer(least=1), None, total
    unused(total, "search_schedule is sync, and so num_search_batches counts")
    if batches.given:
        each.required()
    count, size = batches.integer(least=1), each.integer(least=1)
    return count * size if count and size else None, size, batches


def _parameters(block: Field, search_type: str, text: str) -> tuple[Parameter, ...]:
    found: dict[str, Parameter] = {}
    for kind, group in block.expect(("real", "integer", "categorical")).items():
        choices = configs.typed(group, text) if kind == "categorical" else None
        for name, field in group.entries().items():
            if name in found:
                field.error(f"is a {found[name].kind} parameter too. Keep one.")
            prefix, colon, key = name.rpartition(":")
            if not key or (colon and prefix not in ("train", "model")):
                field.error("names no key of the config. Write NAME, train:NAME or model:NAME.")
            if choices is None:
                found[name] = _range(name, kind, field, search_type)
                continue
            if field.value in (None, []):
                field.error("has no values. List them.")
            if isinstance(one := field.value, str) and "," in one:
                field.refuse(f"That is one value. Write [{one}] for several, or [{json.dumps(one)}] for that text.")
            values = choices[name] if isinstance(choices[name], list) else [choices[name]]
            found[name] = Parameter(name, kind, choices=tuple(values))
    if not found:
        block.error("has no parameter. Add one under real, integer or categorical.")
    return tuple(found.values())


def _range(name: str, kind: str, field: Field, search_type: str) -> Parameter:
    field.expect(("begin", "end", "bins", "prior"))
    begin, end = (
        limit.required().integer() if kind == "integer" else limit.required().number()
        for limit in (field["begin"], field["end"])
    )
    if begin is not None and end is not None and begin > end:
        field["end"].refuse(f"That is below begin, {begin}. Swap them.")
    if search_type == GRID:
        unused(field["prior"], "a grid is evenly spaced. For other values, list them under categorical")
        return Parameter(name, kind, begin or 0, end or 0, field["bins"].required().integer(1, LIMIT) or 1)
    unused(field["bins"], "a Random search draws from the whole range")
    logarithmic = field["prior"].choice(("uniform", "log-uniform")) == "log-uniform"
    if logarithmic and begin is not None and begin <= 0:
        field["begin"].refuse("A log-uniform range has to begin above 0.")
    return Parameter(name, kind, begin or 0, end or 0, logarithmic=logarithmic)
