"""What every kind of work has in common: Runs, their records and their states."""
