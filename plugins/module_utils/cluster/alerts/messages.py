"""The bodies for a webhook and for Slack, and their delivery."""

from __future__ import annotations

import html
import http.client
import json
import urllib.error
import urllib.request
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ...common.errors import GpuyardError
from ...slurm.hostlist import compress
from .events import KINDS

FORMAT = 1
_TIMEOUT = 15
# Slack refuses a message of over 50 blocks, or a block of over 3,000 characters. Escaping makes five of one.
_MOST_LINES = 40
_LONGEST_LINE = 580
_LONGEST_NAMES = 200

Entries = Sequence[Mapping[str, str]]


def for_webhook(cluster: str, entries: Entries) -> dict[str, Any]:
    return {"format": FORMAT, "cluster": cluster, "events": list(entries)}


def for_slack(cluster: str, entries: Entries) -> dict[str, Any]:
    """Return Slack's payload. Only `text` could be read as markup, so no drain's reason goes into it."""
    counts = Counter(entry["kind"] for entry in entries)
    summary = "; ".join(KINDS[kind] + (f" ({count})" if count > 1 else "") for kind, count in counts.items())
    title = f"gpuyard, {cluster}: {summary}" if cluster else f"gpuyard: {summary}"
    lines = _lines(entries)
    if len(lines) > _MOST_LINES:
        # The newest say how things stand now.
        lines = [f"{len(lines) - _MOST_LINES} earlier lines are left out. See `sinfo -R`.", *lines[-_MOST_LINES:]]
    texts = [html.escape(_cut(line, _LONGEST_LINE), quote=False) for line in (title, *lines)]
    blocks = [{"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}} for text in texts]
    return {"text": texts[0], "blocks": blocks, "unfurl_links": False, "unfurl_media": False}


BODIES = {"webhook": for_webhook, "slack": for_slack}


def post(url: str, body: Mapping[str, Any]) -> None:
    """The URL is a secret, and both an exception's words and a server's answer may quote it. So neither is shown."""
    headers = {"Content-Type": "application/json", "User-Agent": "gpuyard"}
    try:
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        urllib.request.build_opener(_NoRedirect).open(request, timeout=_TIMEOUT).close()
    except urllib.error.HTTPError as error:
        error.close()
        raise GpuyardError(f"it answered with HTTP status {error.code}") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        raise GpuyardError(getattr(cause, "strerror", None) or type(cause).__name__) from None


class _NoRedirect(urllib.request.HTTPRedirectHandler):
    """A POST that is redirected becomes a GET without a body, whose success would pass for a delivery."""

    def redirect_request(self, *arguments: Any, **options: Any) -> None:
        return None


def _lines(entries: Entries) -> list[str]:
    """Nodes that met the same fate in the same minute share a line, and each node's own events stay in order."""
    groups: dict[tuple[int, str, str, str], list[str]] = {}
    turns: Counter[tuple[str, str]] = Counter()
    for entry in entries:
        minute = entry["time"][:16].replace("T", " ")
        turns[minute, entry["node"]] += 1
        key = turns[minute, entry["node"]], minute, entry["kind"], entry["reason"]
        groups.setdefault(key, []).append(entry["node"])
    lines = []
    for (_, minute, kind, reason), nodes in sorted(groups.items(), key=lambda item: (item[0][1], item[0][0])):
        names = _cut(compress(filter(None, nodes)), _LONGEST_NAMES) + (f" ({len(nodes)} nodes)" if nodes[1:] else "")
        words = " ".join(filter(None, [names, KINDS[kind]]))
        lines.append(f"{minute} UTC  {words}" + (f": {reason}" if reason else ""))
    return lines


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
