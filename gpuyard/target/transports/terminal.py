"""Hand the user's terminal to a program on the target."""

import signal
import subprocess
from collections.abc import Sequence

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.target.transports.base import Transport
from gpuyard.target.transports.ssh import Ssh


def run_on_terminal(transport: Transport, argv: Sequence[str]) -> int:
    """Return the exit status. Ctrl-C is the program's to answer, and we outlast a closed terminal to tidy up."""
    command = transport.with_terminal(argv) if isinstance(transport, Ssh) else list(argv)
    try:
        child = subprocess.Popen(command)
    except OSError as error:
        raise GpuyardError(f"Cannot run {command[0]}: {error.strerror}.") from None
    before = {number: signal.signal(number, signal.SIG_IGN) for number in (signal.SIGINT, signal.SIGQUIT)}
    for number in (signal.SIGHUP, signal.SIGTERM):
        before[number] = signal.signal(number, lambda received, _: child.send_signal(received))
    try:
        return child.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
