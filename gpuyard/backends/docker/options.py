"""A job's further words for `docker run`, read as Docker reads them. Pure."""

from collections.abc import Iterator, Sequence

# Every other option takes a value.
_SWITCHES = {
    *("--detach", "--disable-content-trust", "--help", "--init", "--interactive", "--no-healthcheck"),
    *("--oom-kill-disable", "--privileged", "--publish-all", "--quiet", "--read-only", "--rm", "--sig-proxy", "--tty"),
    "--use-api-socket",
}
_LONG_NAMES = {
    "-a": "--attach",
    "-d": "--detach",
    "-e": "--env",
    "-i": "--interactive",
    "-l": "--label",
    "-m": "--memory",
    "-P": "--publish-all",
    "-p": "--publish",
    "-q": "--quiet",
    "-t": "--tty",
    "-u": "--user",
    "--net": "--network",
}


def read_options(words: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Yield each option's long name and its value, which is None if it is missing. A stray word has the name ""."""
    rest = list(reversed(words))
    while rest:
        word = rest.pop()
        if not word.startswith("-") or word in ("-", "--"):
            yield "", word
            continue
        if word.startswith("--"):
            name, joined, value = word.partition("=")
        else:
            name, value = word[:2], word[2:]
            if _LONG_NAMES.get(name) in _SWITCHES and value[:1] not in ("", "="):
                # -it
                rest.append(f"-{value}")
                value = ""
            joined, value = value, value.removeprefix("=")
        name = _LONG_NAMES.get(name, name)
        yield name, value if joined or name in _SWITCHES else rest.pop() if rest else None


def last_values(words: Sequence[str]) -> dict[str, str]:
    return {name: value or "" for name, value in read_options(words)}
