"""The logger for progress and warnings. The command and the Ansible actions each attach a handler; the API does not."""

import logging
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

logger = logging.getLogger("gpuyard")

_PREFIXES = {logging.DEBUG: "Debug: ", logging.WARNING: "Warning: ", logging.ERROR: "Error: "}
_captured: ContextVar[list[str] | None] = ContextVar("captured", default=None)


class Handler(logging.Handler):
    """Pass each message to `show`, with its level in front. With `warn`, warnings go there instead, bare.

    A warning is shown once, since a file is often read once for each model, stage or trial.
    """

    def __init__(self, show: Callable[[str], object], warn: Callable[[str], object] | None = None) -> None:
        super().__init__()
        self._show, self._warn = show, warn
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record)
        if record.levelno == logging.WARNING:
            if text in self._warned:
                return
            self._warned.add(text)
            if self._warn:
                self._warn(text)
                return
        self._show(_PREFIXES.get(record.levelno, "") + text)


@contextmanager
def handled_by(handler: logging.Handler, debug: bool = False) -> Iterator[None]:
    """Send the messages of all threads to `handler`, and to no handler of the root logger."""
    before = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG if debug else logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before[0])
        logger.propagate = before[1]


@contextmanager
def captured_warnings() -> Iterator[list[str]]:
    """Collect this thread's warnings in a list instead of showing them."""
    warnings: list[str] = []
    token = _captured.set(warnings)
    try:
        yield warnings
    finally:
        _captured.reset(token)


def debug_traceback() -> None:
    """Log where the exception that is being handled was raised, and its causes.

    Their messages are left out, since a library's may quote a secret that our own error hides.
    """
    error = sys.exception()
    while error and logger.isEnabledFor(logging.DEBUG):
        frames = "".join(traceback.format_tb(error.__traceback__)).rstrip()
        logger.debug(f"Traceback of {type(error).__name__}:\n{frames}")
        error = error.__cause__ or error.__context__


def relay(line: str) -> None:
    """Log a line of a program that runs on a target. Its output is plain text, in which a prefix marks a warning."""
    text = line.removeprefix(_PREFIXES[logging.WARNING])
    logger.log(logging.INFO if text == line else logging.WARNING, text)


def _is_shown(record: logging.LogRecord) -> bool:
    warnings = _captured.get()
    if warnings is None or record.levelno != logging.WARNING:
        return True
    warnings.append(record.getMessage())
    return False


logger.addFilter(_is_shown)
