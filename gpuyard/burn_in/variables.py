"""The role's variables as a request. Pure."""

from collections.abc import Mapping
from typing import Any

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.burn_in.request import NodeOptions, Request
from gpuyard.formats.nccl.variables import filled

PREFIX = "gpuyard_burn_in_"
# They describe a node, and site.yml reads them too.
OF_A_NODE = ("gpuyard_expect", "gpuyard_load_test_image")


def read_request(variables: Mapping[str, Any], of_nodes: Mapping[str, Mapping[str, Any]]) -> Request:
    """Read the role's variables. `of_nodes` has OF_A_NODE for each node that the inventory knows."""
    return filled(
        Request,
        {name: value for name, value in variables.items() if name.startswith(PREFIX)},
        PREFIX,
        options=_node_options(variables),
        node_options={node: _node_options(own) for node, own in of_nodes.items()},
    )


def _node_options(variables: Mapping[str, Any]) -> NodeOptions:
    expect = variables.get("gpuyard_expect") or {}
    for key, count in expect.items():
        if count is not None and count < 0:
            raise GpuyardError(f"gpuyard_expect.{key}: found {count}, but it must be at least 0.")
    return NodeOptions(expect, variables.get("gpuyard_load_test_image"))
