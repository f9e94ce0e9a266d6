"""A submission that is stopped halfway is withdrawn."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.log import logger


@contextlib.contextmanager
def withdrawn_if_stopped(run_id: str, cancel: Callable[[], object]) -> Iterator[None]:
    """On INT, TERM or HUP, cancel what has been queued. Then the signal has its usual effect."""
    try:
        with _raising():
            yield
    except (KeyboardInterrupt, _Stopped) as stop:
        # After HUP there may be no terminal to write to.
        with contextlib.suppress(OSError):
            logger.info(f"Stopped while run {run_id} was being submitted. Withdrawing what has been queued.")
        try:
            cancel()
        except GpuyardError as error:
            logger.warning(f"{error}\nA part of it may be queued. To withdraw it: gpuyard cancel {run_id}")
        if isinstance(stop, _Stopped):
            signal.raise_signal(stop.args[0])
            raise SystemExit(128 + stop.args[0]) from None
        raise


class _Stopped(BaseException):
    """Has the signal's number."""


@contextlib.contextmanager
def _raising() -> Iterator[None]:
    def stop(number: int, _: object) -> None:
        raise _Stopped(number)

    with contextlib.ExitStack() as stack:
        # Only the main thread may set handlers, and a signal that nohup ignores stays so.
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    stack.callback(signal.signal, number, signal.signal(number, stop))
        yield
