"""The machine that runs are submitted on: how to reach it, its work folders, and the programs sent to it."""
