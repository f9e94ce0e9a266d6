"""What gpuyard logs during a test."""

import logging

from gpuyard.log import Handler, captured_warnings, logger


def logged():
    """Return a list that gets every message until the test ends, as the command would show it."""
    messages = []
    logger.addHandler(Handler(messages.append))
    logger.setLevel(logging.INFO)
    return messages


def warn_to(receive):
    """Pass the text of each warning to `receive`, until the next call or the end of the test."""
    logger.handlers = [Handler(lambda _: None, receive)]


def without_warnings(function):
    """Return `function`, made to fail the test if it logs a warning."""

    def call(*arguments, **options):
        with captured_warnings() as warnings:
            result = function(*arguments, **options)
        assert warnings == []
        return result

    return call
