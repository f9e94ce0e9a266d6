"""A controller's backup, as the Ansible machine sees it."""
