"""Fetch data and git repositories on the machine that jobs are submitted on. Shipped as a zipapp."""
