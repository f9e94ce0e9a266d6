"""Keep secrets out of whatever is shown, also where a server repeats them."""

import base64
import html
import json
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from urllib.parse import quote, quote_plus

HIDDEN = "[hidden]"
# They log a reply's status line and headers.
_LOGGERS = ("httpx", "httpcore.connection", "httpcore.http11", "httpcore.proxy")


class Secrets:
    def __init__(self) -> None:
        self._forms: tuple[str, ...] = ()
        self._adding = threading.Lock()

    def add(self, secret: str) -> None:
        plain = {secret, secret.strip()} - {""}
        forms = {form for each in plain for form in _spellings(each)}
        # An error text often quotes a body that was itself escaped.
        forms |= {escaped for form in forms for escaped in _escapes(form)}
        with self._adding:
            self._forms = tuple(sorted({*self._forms, *forms}, key=len, reverse=True))

    def hide(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, HIDDEN)
        return text

    def hide_within(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.hide(key): self.hide_within(each) for key, each in value.items()}
        if isinstance(value, list):
            return [self.hide_within(each) for each in value]
        if isinstance(value, str):
            return self.hide(value)
        return HIDDEN if str(value) in self._forms else value

    @contextmanager
    def hidden_from_logs(self) -> Iterator[None]:
        for name in _LOGGERS:
            logging.getLogger(name).addFilter(_hide_in_record)
        before = _IN_USE.set(self)
        try:
            yield
        finally:
            _IN_USE.reset(before)


_IN_USE: ContextVar[Secrets | None] = ContextVar("modelhub_secrets", default=None)


def _hide_in_record(record: logging.LogRecord) -> bool:
    if secrets := _IN_USE.get():
        record.msg, record.args = secrets.hide(record.getMessage()), ()
    return True


def _spellings(text: str) -> set[str]:
    encoded = base64.b64encode(text.encode()).decode().rstrip("=")
    return {text, quote(text), quote(text, safe=""), quote_plus(text), html.escape(text), encoded, *_escapes(text)}


def _escapes(text: str) -> set[str]:
    as_json = json.dumps(text)[1:-1]
    # repr escapes a single quote only in a text that also has a double one.
    as_python = {repr(text)[1:-1], repr('"' + text)[2:-1], repr(text.encode())[2:-1], repr(b'"' + text.encode())[3:-1]}
    return {as_json, as_json.replace("/", "\\/"), json.dumps(text, ensure_ascii=False)[1:-1], *as_python}
