"""Start and stop samplers.sh, which records the GPUs' power or memory while a model runs."""

import re
import shlex
from collections.abc import Mapping

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.formats.models.results.sheet import number
from gpuyard.log import logger

_SCRIPT = 'sh "$GPUYARD_FILES/samplers.sh"'
_SHORTEST_S, _LONGEST_S = 0.01, 3600


def lines(tool: str, kind: str, environment: Mapping[str, str], vendor: str) -> tuple[str, str]:
    """Return the lines that start and stop it. `kind` is POWER or VRAM."""
    rate = environment.get(f"{kind}_SAMPLING_RATE", "0.1")
    seconds = float(number(rate) or 0)
    if not _SHORTEST_S <= seconds <= _LONGEST_S:
        raise GpuyardError(
            f'tools: {tool}: {kind}_SAMPLING_RATE is "{rate}". '
            f"Give the seconds between two samples, from {_SHORTEST_S} to {_LONGEST_S}."
        )
    name = environment.get(f"{kind}_OUTPUT_FILE", f"{tool}_output.csv")
    if not re.fullmatch(r"[^/\0.][^/\0]*", name):
        raise GpuyardError(f'tools: {tool}: {kind}_OUTPUT_FILE is "{name}". Give a file\'s name, without a folder.')
    if environment.get(f"{kind}_DUAL_GCD", "false").lower() != "false":
        logger.warning(
            f"tools: {tool}: {kind}_DUAL_GCD has no effect. Each die has a column, empty if it has no sensor."
        )
    words = [vendor or "any", _devices(tool, kind, environment), str(round(seconds * 1000)), name]
    # $$ is the job's own shell, which the sampler does not outlive.
    return f'{_SCRIPT} start {kind.lower()} {shlex.join(words)} "$$" || exit', f"{_SCRIPT} stop {kind.lower()} || :"


def _devices(tool: str, kind: str, environment: Mapping[str, str]) -> str:
    given = environment.get(f"{kind}_DEVICE", "all")
    if given.strip().lower() == "all":
        return "all"
    parts = [part.strip() for part in given.split(",")]
    if not all(re.fullmatch("[0-9]{1,4}", part) for part in parts):
        raise GpuyardError(f'tools: {tool}: {kind}_DEVICE is "{given}". Give "all", or numbers such as "0,2".')
    return " ".join(map(str, sorted(set(map(int, parts)))))
