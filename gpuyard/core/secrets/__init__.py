"""What counts as a secret, and which secrets a job needs."""
