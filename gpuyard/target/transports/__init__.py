"""The ways to reach the machine that a backend submits on."""

from gpuyard.core.run import Target
from gpuyard.target.transports.base import CommandResult, Transport
from gpuyard.target.transports.local import Local

__all__ = ["CommandResult", "Local", "Transport", "transport_to"]


def transport_to(target: Target) -> Transport:
    if not target.host:
        return Local()
    # Imported here, so that a submission on this machine does not wait for it to load.
    from gpuyard.target.transports.ssh import Ssh

    return Ssh(target.host, target.jump_host, target.ssh_port, target.ssh_key)
