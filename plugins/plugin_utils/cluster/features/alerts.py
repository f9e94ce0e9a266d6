"""Drains and failed proofs go to a webhook or to Slack."""

import re
from typing import Any
from urllib.parse import urlsplit

from ....module_utils.cluster.host.files import digest
from ....module_utils.common.errors import GpuyardError
from .feature import Place, Variables

URLS = ("gpuyard_alerts_webhook", "gpuyard_alerts_slack")

_WATCHED = [
    "/usr/local/libexec/gpuyard-alerts",
    "/etc/gpuyard/alerts.json",
    "/etc/systemd/system/gpuyard-alerts.service",
    "/etc/systemd/system/gpuyard-alerts.timer",
    "/etc/systemd/system/timers.target.wants/gpuyard-alerts.timer",
]


def for_host(variables: Variables, place: Place) -> dict[str, Any] | None:
    urls = {name: variables[name].strip() for name in URLS if (variables[name] or "").strip()}
    if not urls or "controller" not in place.host_groups or place.baking:
        return None
    if errors := [
        f"{name}: {fault} It is a secret, and so not shown." for name in urls if (fault := _fault(urls[name]))
    ]:
        raise GpuyardError("\n".join(errors))
    # This data is printed with -v, so it only tells whether the URLs changed. The role takes them from the variables.
    return {"urls": digest(repr(urls)), "watched": _WATCHED}


def _fault(url: str) -> str | None:
    if not re.fullmatch(r"[!-~]+", url):
        return "the URL has a space or a character beyond ASCII. Percent-encode it."
    try:
        parts = urlsplit(url)
        whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        whole = False
    if not whole:
        return "give a whole URL, which begins with https:// or http://."
    if "@" in parts.netloc:
        return "a user and password in the URL are not supported. Use a token in its path or query."
    return None
