"""Speed and scale, measured against their targets. docs/dev/benchmarks.md gives the method."""
