"""Speed and scale, measured against their targets. docs/benchmarks.md gives the method."""
