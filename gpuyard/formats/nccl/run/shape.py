"""Give a request the shape of the run that its platform's figure is for. Pure."""

from collections.abc import Iterator
from dataclasses import replace

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.formats.nccl.floors import PLATFORMS, Figure
from gpuyard.formats.nccl.request import Request
from gpuyard.formats.nccl.verdict import Expectation


def floor_of(request: Request, expectation: Expectation) -> Figure | None:
    """The platform's floor, unless the user's replaces it. In a search, theirs replaces only one for pairs."""
    floor = PLATFORMS[expectation.platform].floor if expectation.platform else None
    spared = floor and floor.nodes == 1 and request.find_bad_node
    return floor if spared or expectation.min_busbw is None else None


def shaped(request: Request, expectation: Expectation) -> Request:
    """Fill in what the user left open, and refuse a run that the floor could not judge."""
    if not expectation.platform:
        return request
    platform, spell = PLATFORMS[expectation.platform], request.spell
    figure = platform.floor or platform.measured
    assert figure, "a platform has one or the other"
    # For a search, a list of nodes says only where to search.
    count = None if request.find_bad_node else request.nodes or max(len(request.placement.nodes), figure.nodes)
    result = replace(
        request,
        nodes=count,
        gpus_per_node=figure.gpus_per_node if request.gpus_per_node is None else request.gpus_per_node,
        collective=request.operation if request.collective or request.binary else figure.operation,
        max_bytes=request.max_bytes or str(max(figure.size, request.sizes(on_gpus=True)[0])),
        env={**platform.environment, **request.env},
    )
    if floor_of(request, expectation) and (misfits := list(_misfits(request, result, figure))):
        raise GpuyardError(
            f"The floor of {expectation.platform} is for {figure.conditions}, but {'; '.join(misfits)}. "
            f"Leave that out, or give your own floor with {spell('min_busbw')} in place of {spell('platform')}."
        )
    return result


def _misfits(given: Request, request: Request, floor: Figure) -> Iterator[str]:
    spell = request.spell
    if given.nodes not in (None, floor.nodes):
        yield f"{spell('nodes')} is {given.nodes}"
    elif request.nodes not in (None, floor.nodes):
        yield f"{spell('nodelist')} has {request.nodes} nodes, which takes {spell('find_bad_node')}"
    elif request.nodes == 1 and given.nodes is None and request.fabric != "auto":
        yield f"one node would not use the {spell('fabric')} {request.fabric}"
    if request.gpus_per_node != floor.gpus_per_node:
        yield f"{spell('gpus_per_node')} is {request.gpus_per_node}"
    if request.operation != floor.operation:
        yield f"the collective is {request.operation}"
    size, largest = request.sizes(on_gpus=True)
    while size < floor.size:
        size *= request.factor
    if largest < floor.size:
        yield f"{spell('max_bytes')} is {request.max_bytes}"
    elif size != floor.size:
        yield f"{spell('min_bytes')} and {spell('factor')} step over that size"
