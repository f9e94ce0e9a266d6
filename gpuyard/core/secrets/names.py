"""Tell the variables that are plainly secrets. Pure."""

import re
from collections.abc import Mapping
from typing import Any

MASK = "********"

# Left to re to compile on first use, since most submissions set no variable.
_PASSWORD = r"(PASSWORD|PASSWD|PASSPHRASE|(^|_)PASS$)"
_CREDENTIAL = r"TOKEN(_|$)|(^|_)SECRETS?(_|$)|(_|API|ACCESS|SECRET)KEY(_ID|_?[0-9]+)?$|(^|_)CREDENTIALS?$"
# These say where a secret is or how it is used, or speak of a language model's tokens or a table's keys.
_ABOUT = (
    r"_(FILE|PATH|DIR|URL|NAMES?|TYPE|LENGTH|LEN|LIMIT|COUNT|SIZE)$|TOKEN_IDS?$|PULL_SECRETS?$"
    r"|(^|_)(BOS|EOS|PAD|UNK|SEP|CLS|MASK|STOP|PER)_TOKEN|(^|_)(PUBLIC|CACHE|SORT|TEXT|JSON|INPUT|LABEL|METRIC)_KEY$"
)
_SWITCH = r"(?i)[01]|true|false|yes|no|on|off|none"
_NUMBER = r"-?[0-9]{1,7}(\.[0-9]+)?"
_KNOWN_FORM = (
    r"\b(hf_[A-Za-z0-9]{30}|gh[pousr]_[A-Za-z0-9]{30}|github_pat_\w{30}|glpat-[\w-]{20}|AKIA[A-Z0-9]{16})"
    r"|PRIVATE KEY-----|://[^/\s:@]{0,200}:[^/\s@]{1,500}@"
    # In a connection string or a signed URL.
    r"|(?i:(^|;) *(AccountKey|SharedAccess(Key|Signature)|Password|Pwd)=[^;]|[?&]sig=[^&])"
)


def is_secret(name: str, value: str | None = None) -> bool:
    """Whether a variable looks like a secret. Without a value, the name alone decides."""
    name, value = name.upper(), "?" if value is None else value
    if name.startswith("MAD_SECRETS") or re.search(_KNOWN_FORM, value):
        return True
    if not value or "/" in name or re.search(_ABOUT, name) or re.fullmatch(_SWITCH, value):
        return False
    return bool(re.search(_PASSWORD, name) or (re.search(_CREDENTIAL, name) and not re.fullmatch(_NUMBER, value)))


def hidden(name: str, value: Any, by_reference: bool = False) -> Any:
    """Replace each secret, at any depth, with the mask or with ${ITS_NAME}."""
    if isinstance(value, Mapping):
        return {key: hidden(key, each, by_reference) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [hidden(name, each, by_reference) for each in value]
    if not isinstance(value, str | int | float) or not is_secret(name, str(value)):
        return value
    if not by_reference:
        return MASK
    rest, references = re.subn(r"\$\{\w+\}", "", str(value))
    return value if references and not re.search(_KNOWN_FORM, rest) else f"${{{name}}}"
