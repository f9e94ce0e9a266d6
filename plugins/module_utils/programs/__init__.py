"""Programs that travel with users' jobs as zipapps. No role installs one."""
