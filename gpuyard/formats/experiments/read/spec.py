"""What an experiment file asks for, once it has been read and checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gpuyard.core.run import Placement, Resources, Vm
from gpuyard.formats.experiments.experiment import Rules

SINGLE, MULTIPLE, SEARCH = "single-config", "multiple-configs", "hyperparameter-search"
GRID, RANDOM = "Grid", "Random"


@dataclass(frozen=True)
class Parameter:
    name: str
    # real, integer or categorical.
    kind: str
    begin: float = 0
    end: float = 0
    bins: int = 1
    logarithmic: bool = False
    choices: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Search:
    type: str
    parameters: tuple[Parameter, ...]
    # None is the whole grid.
    evaluations: int | None = None
    per_batch: int | None = None


@dataclass(frozen=True)
class Step:
    """A script, and the job that runs it."""

    # Below the code's folder.
    script: str
    # extra_cmd_line_input. None takes away one that would be added.
    arguments: Mapping[str, str | None] = field(default_factory=dict)
    name: str | None = None
    resources: Resources = field(default_factory=Resources)
    placement: Placement = field(default_factory=Placement)
    vm: Vm = field(default_factory=Vm)
    modules: tuple[str, ...] = ()
    conda: str | None = None
    # A path, or a name in the target's WORKON_HOME.
    venv: str | None = None
    log_file: str | None = None
    err_file: str | None = None


@dataclass(frozen=True)
class Spec:
    file: Path
    text: str
    # The folder of the code, where the file's paths start.
    root: Path
    project: str
    type: str
    experiment_dir: Path
    configs: tuple[str, ...]
    train: Step
    pre: Step | None = None
    post: Step | None = None
    search: Search | None = None
    rules: Rules = field(default_factory=Rules)
    # The seeds themselves, how many to draw, or None to give the script none.
    seeds: tuple[int, ...] | int | None = None
    max_running: int | None = None
    report: bool = True
    remote_dir: str | None = None
    # Paths below `root` that the jobs share, and may write to. None where the file does not say.
    shared_paths: tuple[str, ...] | None = None
