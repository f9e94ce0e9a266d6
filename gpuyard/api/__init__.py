"""The Python API. The package `gpuyard` exports its public names."""
