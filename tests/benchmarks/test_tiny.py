"""Each benchmark that needs no lab still works. tests/cluster/test_benchmarks.py runs the others."""

import pytest

from benchmarks.__main__ import BENCHMARKS, ON_A_LAB
from tests.support.benchmarks import run_tiny


@pytest.mark.parametrize("name", [name for name in BENCHMARKS if name not in ON_A_LAB])
def test_the_benchmark_runs(name):
    assert run_tiny(name)
