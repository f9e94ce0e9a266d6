"""Copy a job's code to the target."""
