"""Private action of the role burn_in. Its work is in gpuyard/actions/burn_in.py."""

from ..plugin_utils import application

ActionModule = application.load("gpuyard.actions.burn_in").ActionModule
