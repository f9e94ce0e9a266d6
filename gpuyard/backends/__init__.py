"""Where Runs run. A scheduler, a transport and a container runtime are separate parts, each with a table."""
