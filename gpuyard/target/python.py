"""Find a Python 3.9 or newer on a target, whose python3 may be older."""

import os
import sys

from gpuyard.core import shell
from gpuyard.target.transports import Local, Transport

VARIABLE = "GPUYARD_PYTHON"
# The exit status where there is none.
NO_PYTHON = 127

_fragment = shell.fragments_beside(__file__)


def finder() -> str:
    """POSIX sh that sets $_python, or says what to do and exits. Our own GPUYARD_PYTHON wins over the target's."""
    chosen = os.environ.get(VARIABLE)
    own = f"{VARIABLE}={shell.path(chosen) if '/' in chosen else shell.word(chosen)}\n" if chosen else ""
    return f"{_fragment('python.sh')}{own}_find_python || exit"


def finder_for(transport: Transport) -> str:
    """Like `finder`, but on this machine it takes the Python that runs us."""
    return f"_python={shell.word(sys.executable)}" if isinstance(transport, Local) else finder()
