"""Judge a model's run, and keep its figures in perf.csv."""
