"""What the text of a user's shell script says of the steps that it starts with srun. Pure."""

import re
from collections.abc import Iterator

_SRUN = re.compile(r"(?:^|[;&|({`]|\b(?:then|do|else|exec|time|if|\w+=\S*)\s)\s*(?:\S*/)?srun\s")
_MESSAGE = re.compile(r"""^\s*(?:echo|printf)\s(?:"[^"]*"|'[^']*'|[^"';&|])*""")
# The start of a here-document that is only written down or queued.
_DOCUMENT = re.compile(r"""\s*(?:cat|tee|sbatch)\s[^|<]*<<-?\s*["'\\]?(\w+)[^|]*$""")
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


def srun_lines(text: str) -> Iterator[int]:
    """Yield the number of each line that has srun as a command."""
    end = None
    for number, line in enumerate(text.split("\n"), 1):
        if end:
            end = None if line.strip() == end else end
        elif not line.lstrip().startswith("#"):
            if _SRUN.search(_MESSAGE.sub("", line)):
                yield number
            if document := _DOCUMENT.match(line):
                end = document[1]


def with_srun_spelled_out(text: str) -> str:
    """Put srun in place of each variable that holds it."""
    holders = set(re.findall(r"""\b(\w+)=["'(]+(?:\S*/)?srun\b""", text))
    return re.sub(r'("?)\$\{?(\w+)(?:\[@\])?\}?\1', lambda use: "srun" if use[2] in holders else use[0], text)


def names_srun(text: str) -> bool:
    return any(re.search(r"\bsrun\b", line) for line in commands(text))


def _only_prepares(line: str) -> bool:
    # An odd quote may close the command of an srun on an earlier line.
    return (
        line.count('"') % 2 == 0
        and bool(_CHORES.fullmatch(re.sub(r"&>|>&", ">", line.strip())))
        and not re.search(r"\?|srun", line)
    )


def commands(text: str) -> list[str]:
    """A script's lines, with those that are continued joined, and without comments and what it only prints."""
    lines = (line for line in text.split("\n") if not line.lstrip().startswith("#"))
    return [_MESSAGE.sub("", line) for line in "\n".join(lines).replace("\\\n", " ").split("\n")]


def overlooks_failed_steps(text: str) -> bool:
    """Whether a script would go on after a failed srun without having looked. In doubt it is taken to have looked."""
    lines = commands(with_srun_spelled_out(text))
    # Also behind a program such as `time`.
    steps = [line for line in lines if _SRUN.search(line) or re.search(r"[\s/]srun\s", line)]
    # A step in the background that nothing waits for is a server, which may end in any way.
    in_background = any(re.search(r"(?<![&>|<])&(?![&>])", line) for line in steps)
    waits_for_all = any(re.search(r"(?:^|[;&])\s*wait\s*(?:$|[;#])", line) for line in lines)
    looks = any(_EXPECTS_FAILURE.search(line) for line in lines if not _only_prepares(line))
    return bool(steps) and (waits_for_all or not in_background) and not looks
