"""Where the pure cluster code meets a running playbook: variables and registered results in, task results out."""
