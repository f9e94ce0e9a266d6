"""The gpuyard command. Everything in this package is private: the command line is the interface."""
