"""Let users reach a compute node by SSH only while they have a job there."""
