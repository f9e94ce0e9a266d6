"""The ways to reach the machine that a backend submits on."""

from .base import Reply, Transport
from .local import Local
from .ssh import Ssh

__all__ = ["Local", "Reply", "Transport", "transport_to"]


def transport_to(host: str | None) -> Transport:
    return Ssh(host) if host else Local()
