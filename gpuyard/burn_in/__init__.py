"""Accept hardware: every GPU of each node under load together, copies between them, then the NCCL pair search."""
