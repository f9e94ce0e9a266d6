"""Private action of the role models. Its work is in gpuyard/actions/models.py."""

from ..plugin_utils import application

ActionModule = application.load("gpuyard.actions.models").ActionModule
