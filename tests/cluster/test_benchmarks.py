"""Each benchmark that needs a lab still works."""

import pytest

from benchmarks.__main__ import ON_A_LAB
from tests.support.benchmarks import run_tiny

pytestmark = pytest.mark.changes


@pytest.mark.parametrize("name", ON_A_LAB)
def test_the_benchmark_runs(name, lab, request):
    # The others change no setting and break nothing.
    if name in ("unchanged", "health"):
        request.getfixturevalue("put_back")

    rows = run_tiny(name, GPUYARD_BENCH_LAB=lab.name)

    assert rows and not any("scripts/set-up peers" in row for row in rows)
