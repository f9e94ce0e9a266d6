"""Options and output that several subcommands share."""
