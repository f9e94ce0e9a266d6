"""A sweep of 1,000 trials beside submitit's array: whole processes on a lab's controller, in turns."""

from .results import Row, verdict
from .submit import beside_peers


def measure(tiny: bool) -> list[Row]:
    rows, said = beside_peers("sweep_timer.py", "gpuyard experiment run", {"submitit array": 1}, tiny)
    counts = [Row(what, f"{count:g}", "1", verdict(count == 1)) for what, count in said.get("counts", {}).items()]
    return [*counts, *rows]
