"""The load test of one GPU, and the verdict on its figures."""
