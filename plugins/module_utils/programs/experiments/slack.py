"""Post to one Slack thread, within a time limit, and never the same message twice."""

from __future__ import annotations

import html
import json
import os
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ...common.text import printable

URL_VARIABLE = "GPUYARD_SLACK_URL"
# What became of a message.
POSTED, NOT_POSTED, UNSURE = "posted", "not posted", "perhaps posted"
_MOST_CHARACTERS = 900


class _Refused(Exception):
    """Slack has not acted on the request."""


@dataclass
class Thread:
    user: str | None = None
    # A name or an id, and always an id once the thread has begun.
    channel: str | None = None
    ts: str | None = None
    # What became of its two messages.
    start: str = NOT_POSTED
    end: str = NOT_POSTED


def base_url() -> str:
    return (os.environ.get(URL_VARIABLE) or "https://slack.com/api").rstrip("/") + "/"


def as_text(lines: Iterable[str]) -> str:
    """Escape lines for Slack, so that they can mention nobody, and link to nothing under another name."""
    cut = (line if len(line) <= _MOST_CHARACTERS else line[:_MOST_CHARACTERS] + "..." for line in lines)
    text = "\n".join(map(printable, cut))
    return html.escape(text, quote=False)


class Poster:
    """Posts to one thread, all within one time limit. It never raises: `why` says what went wrong."""

    def __init__(self, token: str, thread: Thread, seconds: float, agent: str = "gpuyard") -> None:
        """`agent` is the User-Agent, by which a proxy's log tells the user's machine from the notify job."""
        self.thread, self.why = thread, ""
        self._token, self._agent, self._deadline = token, agent, time.monotonic() + seconds
        self._reached = False

    def post(self, lines: Iterable[str], before: Callable[[], None] = lambda: None) -> str:
        """Reply in the thread, or begin it. `before` is called last thing, in case this process does not outlive it."""
        sent = False
        try:
            if not self._reached:
                # Where this gets no answer, it is certain that nothing was posted.
                self._call("auth.test")
            channel = self.thread.channel = self.thread.channel or self._direct_channel()
            place = {"thread_ts": self.thread.ts} if self.thread.ts else {}
            before()
            sent = True
            answer = self._call("chat.postMessage", channel=channel, **place, **_message(lines))
            self.thread.channel, self.thread.ts = answer["channel"], self.thread.ts or answer["ts"]
        except Exception as error:
            self.why = _why(error)
            return UNSURE if sent and not isinstance(error, (_Refused, urllib.error.URLError)) else NOT_POSTED
        return POSTED

    def reword(self, lines: Iterable[str]) -> None:
        """Replace the thread's first message."""
        try:
            self._call("chat.update", channel=self.thread.channel or "", ts=self.thread.ts or "", **_message(lines))
        except Exception as error:
            self.why = _why(error)

    def _direct_channel(self) -> str:
        user = (self.thread.user or "").removeprefix("@")
        if not user:
            raise _Refused("the config names neither a user nor a channel")
        if not (user[:1] in ("U", "W") and len(user) >= 9 and user.isalnum() and user.isupper() and not user.isalpha()):
            user = self._user_id(user)
        return str(self._call("conversations.open", users=user)["channel"]["id"])

    def _user_id(self, name: str) -> str:
        alike, cursor = [], ""
        while True:
            page = self._call("users.list", limit="1000", cursor=cursor)
            for member in (each for each in page["members"] if not each.get("deleted")):
                if member.get("name") == name:
                    return str(member["id"])
                if name in (member.get("real_name"), member.get("profile", {}).get("display_name")):
                    alike.append(str(member["id"]))
            if not (cursor := page.get("response_metadata", {}).get("next_cursor")):
                break
        if len(alike) != 1:
            raise _Refused(f"{len(alike)} users are named {name!r}; give the member ID as user_name")
        return alike[0]

    def _call(self, method: str, **arguments: str) -> Mapping[str, Any]:
        while True:
            status, retry_after, answer = self._in_time(method, arguments)
            if status != 429:
                break
            pause = max(int(retry_after), 1) if retry_after.isdecimal() else 1
            if time.monotonic() + pause >= self._deadline:
                raise _Refused("rate limited")
            time.sleep(pause)
        error = answer.get("error") or f"HTTP {status}"
        # Slack documents that these two may come after part of the work was done.
        if status >= 500 or error in ("internal_error", "fatal_error"):
            raise OSError(error)
        if not answer.get("ok"):
            raise _Refused(error)
        self._reached = True
        return answer

    def _in_time(self, method: str, arguments: Mapping[str, str]) -> tuple[int, str, Mapping[str, Any]]:
        """Send in a thread, since a socket's time-out covers neither a name's look-up nor a response that trickles."""
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise _Refused("out of time")
        outcome: list[Any] = []

        def work() -> None:
            try:
                outcome.append(self._send(method, arguments, left))
            except Exception as error:
                outcome.append(error)

        worker = threading.Thread(target=work, daemon=True)
        worker.start()
        worker.join(left)
        result = outcome[0] if outcome else TimeoutError("no answer in time")
        if isinstance(result, Exception):
            raise result
        return result[0], result[1], result[2]

    def _send(self, method: str, arguments: Mapping[str, str], seconds: float) -> tuple[int, str, Mapping[str, Any]]:
        """Return the HTTP status, Retry-After and the response. The proxy variables apply."""
        body = urllib.parse.urlencode(arguments).encode()
        request = urllib.request.Request(base_url() + method, body, {"User-Agent": self._agent})
        request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        try:
            with urllib.request.urlopen(request, timeout=seconds) as response:
                return response.status, "", json.load(response)
        except urllib.error.HTTPError as error:
            with error:
                return error.code, error.headers.get("Retry-After", ""), {}


def _message(lines: Iterable[str]) -> dict[str, str]:
    plain = dict.fromkeys(("mrkdwn", "link_names", "unfurl_links", "unfurl_media"), "false")
    return {"text": as_text(lines), "parse": "none", **plain}


def _why(error: Exception) -> str:
    cause = error.reason if isinstance(error, urllib.error.URLError) else error
    # Other errors may quote a header or a proxy's URL, and with it a secret.
    return str(cause)[:200] if isinstance(cause, (str, _Refused, OSError)) else type(cause).__name__
