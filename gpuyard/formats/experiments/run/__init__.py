"""Turn an experiment into a Run, or resume one."""
