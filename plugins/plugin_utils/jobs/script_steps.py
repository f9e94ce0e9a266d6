"""What the text of a user's shell script says of the steps that it starts with srun. Pure."""

import re

_SRUN = re.compile(r"(?:^|[;&|({`]|\b(?:then|do|else|exec|time|if|\w+=\S*)\s)\s*(?:\S*/)?srun\s")
_MESSAGE = re.compile(r"""^\s*(?:echo|printf)\s(?:"[^"]*"|'[^']*'|[^"';&|])*""")
# The ways in which a script acts on a command's failure, or ends a step itself. To give up with `|| exit` is none.
_EXPECTS_FAILURE = re.compile(
    r"\$\{?\?|PIPESTATUS|\bset\s+\+e|\|\|(?!.*\bexit\b(?!\s+0))"
    r"|(?<![\w.-])(?:p?kill|killall|scancel|timeout|break)(?![\w.=-])"
    r"|(?:^|[;&|({])\s*(?:(?:el)?if\s+(?!(?:!\s+)?(?:\[|\(\(|test\s))\S|until\s|while\s(?!.*\bread\b))"
)


def calls_srun(line: str) -> bool:
    return bool(_SRUN.search(line))


def commands(text: str) -> list[str]:
    """A script's lines, with those that are continued joined, and without comments and what it only prints."""
    lines = (line for line in text.split("\n") if not line.lstrip().startswith("#"))
    return [_MESSAGE.sub("", line) for line in "\n".join(lines).replace("\\\n", " ").split("\n")]


def overlooks_failed_steps(text: str) -> bool:
    """Whether a script would go on after a failed srun without having looked. In doubt it is taken to have looked."""
    lines = commands(text)
    steps = list(filter(calls_srun, lines))
    # A step in the background that nothing waits for is a server, which may end in any way.
    in_background = any(re.search(r"(?<![&>|<])&(?![&>])", line) for line in steps)
    waits_for_all = any(re.search(r"(?:^|[;&])\s*wait\s*(?:$|[;#])", line) for line in lines)
    return bool(steps) and (waits_for_all or not in_background) and not any(map(_EXPECTS_FAILURE.search, lines))
