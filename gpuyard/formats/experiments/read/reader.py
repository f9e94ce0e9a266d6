"""Read an experiment file of mle-toolbox, in the spelling of any release."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.hostlist import LIMIT
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import (
    Document,
    Field,
    load_bytes,
    read_bytes,
    text_of,
)

from gpuyard.config import Settings
from gpuyard.formats.experiments.read.job import JobReader
from gpuyard.formats.experiments.read.keys import CodeFiles, either, unused
from gpuyard.formats.experiments.read.search import read_search, read_seeds, refuse_type
from gpuyard.formats.experiments.read.spec import MULTIPLE, SEARCH, SINGLE, Spec, Step
from gpuyard.log import logger

_PBT = "population-based-training"
_TYPES = {name: name for name in (SINGLE, MULTIPLE, SEARCH, _PBT)}
_TYPES |= {"single-experiment": SINGLE, "multiple-experiments": MULTIPLE}
_BLOCKS = (
    *("meta_job_args", "single_job_args", "multi_config_args", "multi_experiment_args", "param_search_args"),
    *("pre_processing_args", "post_processing_args", "pbt_args"),
)
_META = (
    *("project_name", "experiment_type", "job_type", "base_train_fname", "base_train_config", "experiment_dir"),
    *("report_generation", "remote_exec_dir", "shared_paths", "debug_mode"),
)


def read(
    file: Path,
    settings: Settings,
    backend: str,
    overrides: Mapping[str, str] | None = None,
    must_exist: bool = True,
) -> Spec:
    """Raise all faults at once. `overrides` stand in for keys of meta_job_args."""
    data = read_bytes(file)
    root = Field(load_bytes(data, file, logger.warning, defer_errors=True), logger.warning)
    root.expect(_BLOCKS)
    meta = root["meta_job_args"].required()
    meta.expect(_META)
    if not isinstance(meta.value, dict):
        root.check()
    flags = Document.of(dict(overrides or {}), "The command line")
    flags.errors = root.document.errors

    def key(name: str) -> Field:
        return Field(flags, logger.warning)[name] if name in flags.value else meta[name]

    unused(meta["debug_mode"], "scripts and logs are always kept")
    type_field = either(meta["experiment_type"], meta["job_type"]).required()
    # The choice names only the present spellings of what runs.
    kind = _TYPES.get(str(type_field.value).strip().lower()) or type_field.choice((SINGLE, MULTIPLE, SEARCH)) or ""
    files = CodeFiles(_code_folder(file, key("base_train_fname").text()), must_exist)
    jobs, common = JobReader(settings, backend, files, root), root["single_job_args"]
    spec = Spec(
        file=Path(os.path.abspath(file)),
        text=text_of(data, str(file)),
        root=files.root,
        project=meta["project_name"].text() or files.root.name,
        type=kind,
        experiment_dir=_results_folder(key("experiment_dir"), files.root),
        configs=(),
        train=jobs.step(key("base_train_fname"), common),
        pre=_processing(root["pre_processing_args"], jobs, common),
        post=_processing(root["post_processing_args"], jobs, common),
        report=meta["report_generation"].flag() is not False,
        remote_dir=meta["remote_exec_dir"].text(),
        shared_paths=_shared_paths(meta["shared_paths"]),
    )
    multiple = either(root["multi_config_args"], root["multi_experiment_args"])
    for owner, block in ((MULTIPLE, multiple), (SEARCH, root["param_search_args"]), (_PBT, root["pbt_args"])):
        if kind and kind != owner:
            unused(block, f"the experiment's type is {kind}")
    listed = key("base_train_config")
    if kind == _PBT:
        refuse_type(type_field, f"PBT ({_PBT})")
    elif kind == MULTIPLE and multiple.required().given:
        multiple.expect(("config_fnames", "num_seeds", "random_seeds"))
        # mle-toolbox asks for a base_train_config here too, and never runs it.
        if multiple["config_fnames"].given and "base_train_config" not in flags.value:
            if listed.given and listed.value not in [each.value for each in multiple["config_fnames"].items(lone=True)]:
                unused(listed, "only config_fnames run")
            listed = multiple["config_fnames"]
        spec = replace(spec, seeds=read_seeds(multiple["random_seeds"], multiple["num_seeds"]))
    elif kind == SEARCH and root["param_search_args"].required().given:
        spec = read_search(root["param_search_args"], spec)
    spec = replace(spec, configs=_configs(listed, files))
    _check_size(spec, type_field)
    for path in (*spec.configs, *(step.script for step in (spec.pre, spec.train, spec.post) if step)):
        if (spec.root / path).is_relative_to(spec.experiment_dir):
            key("experiment_dir").refuse(f"That folder holds {path}. Give the results one of their own.")
    for path in spec.shared_paths or ():
        held = (spec.experiment_dir.parent, *(spec.root / each for each in (*spec.configs, spec.train.script)))
        if any(each.is_relative_to(spec.root / path) for each in held) and path != ".":
            meta["shared_paths"].error(f"{path} holds the script, a config or the results. Name a path inside it.")
    root.check()
    return spec


def _code_folder(file: Path, script: str | None) -> Path:
    """The current folder, as for mle-toolbox, unless only the file's own folder has the script."""
    folders = (Path.cwd(), Path(os.path.realpath(file.parent)))
    for folder in folders:
        path = os.path.normpath(folder / os.path.expanduser(script or ""))
        if os.path.isfile(path) and any(Path(each).is_relative_to(folder) for each in (path, os.path.realpath(path))):
            return folder
    return folders[0]


def _results_folder(field: Field, root: Path) -> Path:
    folder = Path(os.path.normpath(root / os.path.expanduser(field.required().text() or "experiments")))
    if root.is_relative_to(folder):
        field.refuse("That folder holds the code. Give the results one of their own, such as experiments/first.")
    elif any(os.path.isfile(each) for each in (folder, *folder.parents)):
        field.refuse("A file is in the way there. Give a folder.")
    return folder


def _shared_paths(listed: Field) -> tuple[str, ...] | None:
    paths = []
    for item in listed.items(lone=True):
        path = os.path.normpath(text := item.required().text() or "")
        if text and (path.partition("/")[0] in ("", ".", "..", "~") or not path.isprintable()):
            item.refuse("Give a path inside the code's folder, such as data. A job reaches any other by its full path.")
        paths.append(path)
    return tuple(paths) if listed.given else None


def _processing(block: Field, jobs: JobReader, common: Field) -> Step | None:
    if not block.given:
        return None
    block.expect(("processing_fname", "processing_job_args", "extra_cmd_line_input"))
    script, arguments = block["processing_fname"], block["extra_cmd_line_input"]
    return jobs.step(script, block["processing_job_args"], arguments, environment_of=common)


def _configs(listed: Field, files: CodeFiles) -> tuple[str, ...]:
    if listed.required().value == []:
        listed.error("is empty. List the configs.")
    paths: dict[str, None] = {}
    for item in listed.items(lone=True):
        if (path := files.path(item)) and path in paths:
            item.refuse("It is in the list twice. Keep one, and add seeds to repeat it.")
        paths[path] = None
    return tuple(paths)


def _check_size(spec: Spec, field: Field) -> None:
    seeds = len(spec.seeds) if isinstance(spec.seeds, tuple) else spec.seeds or 1
    points = (spec.search and spec.search.evaluations) or 1
    if (size := len(spec.configs) * points * seeds + bool(spec.pre) + bool(spec.post)) > LIMIT:
        shown = f"{size:,}" if size < 10**15 else "far more"
        field.error(f"the limit is {LIMIT:,} jobs, and this makes {shown}. Take fewer configs, points or seeds.")
