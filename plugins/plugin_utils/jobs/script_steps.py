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
# A line that only prepares the job, so that what it does about a failure says nothing of the steps.
_CHORE = (
    r"\s*(?:module|ml|conda|mkdir|rm|cp|mv|ln|cd|ulimit|which|command -v|nvidia-smi|source|\.|echo|true|:)"
    r"(?:\s[^;&|'`(]*)?"
)
_CHORES = re.compile(rf"\s*(?:if\s+(?:!\s)?)?{_CHORE}(?:(?:&&|\|\||;\s*then\s){_CHORE})*(?:;\s*(?:then|fi)\s*)?")


def calls_srun(line: str) -> bool:
    return bool(_SRUN.search(line))


def names_srun(text: str) -> bool:
    return any(re.search(r"\bsrun\b", line) for line in commands(text))


def _steps(lines: list[str]) -> list[str]:
    """The lines that call srun, also behind a program such as `time` or through a variable."""
    holders = re.findall(r"""\b(\w+)=["'(]+(?:\S*/)?srun\b""", "\n".join(lines))
    calls = re.compile("|".join([r"[\s/]srun\s", *(rf"\$\{{?{name}\b" for name in holders)]))
    return [line for line in lines if calls_srun(line) or calls.search(line)]


def _only_prepares(line: str) -> bool:
    # An odd quote may close the command of an srun on an earlier line.
    return (
        line.count('"') % 2 == 0
        and bool(_CHORES.fullmatch(re.sub(r"&>|>&", ">", line)))
        and not re.search(r"\?|srun", line)
    )


def commands(text: str) -> list[str]:
    """A script's lines, with those that are continued joined, and without comments and what it only prints."""
    lines = (line for line in text.split("\n") if not line.lstrip().startswith("#"))
    return [_MESSAGE.sub("", line) for line in "\n".join(lines).replace("\\\n", " ").split("\n")]


def overlooks_failed_steps(text: str) -> bool:
    """Whether a script would go on after a failed srun without having looked. In doubt it is taken to have looked."""
    lines = commands(text)
    steps = _steps(lines)
    # A step in the background that nothing waits for is a server, which may end in any way.
    in_background = any(re.search(r"(?<![&>|<])&(?![&>])", line) for line in steps)
    waits_for_all = any(re.search(r"(?:^|[;&])\s*wait\s*(?:$|[;#])", line) for line in lines)
    looks = any(_EXPECTS_FAILURE.search(line) for line in lines if not _only_prepares(line))
    return bool(steps) and (waits_for_all or not in_background) and not looks
