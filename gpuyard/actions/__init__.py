"""The work of the roles that run jobs. plugins/action/ loads each by its name."""
