"""What an admin asks of a burn-in, through the command's options or the playbook's variables. Pure."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace

from gpuyard.client.backends import Needs, capabilities
from gpuyard.core.run import Placement, Target
from gpuyard.formats.nccl.request import Request as Collective
from gpuyard.formats.nccl.request import Setting

NEEDS = Needs("a burn-in", ("host_files", "work_folder", "lists_nodes", "runs_once"))
_LONGEST_S = 30 * 86400
_FOR_THE_SEARCH = ("env", "fabric", "min_busbw", "tolerance")


@dataclass(frozen=True)
class NodeOptions:
    # gpuyard_expect: the least number of "gpus" and of "ports".
    expect: Mapping[str, int | None] = field(default_factory=dict)
    # The image with PyTorch that AMD cards are loaded with.
    load_test_image: str | None = None


@dataclass(frozen=True)
class Request(Setting):
    """The fields of Setting that are about a container, and `env`, are the pair search's."""

    duration_s: int = 600
    reservation: str | None = None
    options: NodeOptions = NodeOptions()
    # For these nodes, in place of `options`.
    node_options: Mapping[str, NodeOptions] = field(default_factory=dict)
    fabric: str | None = None
    min_busbw: float | None = None
    tolerance: float | None = None

    def options_of(self, node: str) -> NodeOptions:
        return self.node_options.get(node, self.options)

    @property
    def sbatch_options(self) -> tuple[str, ...]:
        return (*([f"--reservation={self.reservation}"] if self.reservation else []), *self.sbatch)

    def search_among(self, nodes: Sequence[str], on_cpus: bool = False) -> Collective:
        shared = {each.name: getattr(self, each.name) for each in fields(Setting)}
        return replace(
            Collective(**shared),
            placement=replace(self.placement, nodes=tuple(nodes)),
            sbatch=self.sbatch_options,
            gpus_per_node=0 if on_cpus else None,
            fabric=self.fabric or "auto",
            tolerance=self.tolerance,
            find_bad_node=True,
        )

    def misfits(self, target: Target) -> list[str]:
        """Say what the target would have to ignore."""
        if capabilities(target.backend).is_batch:
            return []
        given = [self.spell(name) for name in ("image", "reservation", "sbatch") if getattr(self, name)]
        given += ["a choice of nodes, partition, account or QOS"] * (self.placement != Placement())
        return [f"The backend {target.backend} tests one machine without Slurm. Leave out {each}." for each in given]

    def _problems(self) -> Iterator[str]:
        spell = self.spell
        yield from self.search_among(())._problems()
        if not 0 < self.duration_s <= _LONGEST_S:
            yield f"{spell('duration')}: found {self.duration_s:,} s. Give from 1 s to 30 days."
        if self.reservation is not None and not re.fullmatch(r"\w[\w.+@:-]*", self.reservation):
            yield f'{spell("reservation")}: "{self.reservation}" is not the name of one. See: scontrol show reservation'
        if self.min_busbw is not None and not 0 < self.min_busbw < math.inf:
            yield f"{spell('min_busbw')}: found {self.min_busbw:g}. Give a bandwidth above 0, in GB/s."
        for name in _FOR_THE_SEARCH:
            if getattr(self, name) not in (None, {}) and not self.image:
                yield f"{spell(name)} is for the NCCL pair search, which runs only with {spell('image')}."
