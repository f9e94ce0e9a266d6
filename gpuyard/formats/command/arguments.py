"""What the words of a user's command stand for. Pure."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from gpuyard.core.run import JOB_OUTPUT

_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh", "csh", "tcsh", "fish")
_OUTPUT = re.compile(r"\$(?:GPUYARD_OUTPUT(?![A-Za-z0-9_])|\{GPUYARD_OUTPUT\})")


def shell_operand(command: Sequence[str]) -> tuple[str, int]:
    """Return the letters of a shell's flags, and the position of the script or text after them. 0 is for no shell."""
    if PurePath(command[0]).name not in _SHELLS:
        return "", 0
    letters, at = "", 1
    while at < len(command) and (word := command[at]).startswith(("-", "+")):
        is_long = word.startswith("--")
        letters += "" if is_long else word[1:]
        at += 2 if word in ("--rcfile", "--init-file") or (not is_long and word[-1] in "oO") else 1
    return letters, at


def shell_texts(command: Sequence[str]) -> set[int]:
    """The positions of the words that a shell's -c runs, wherever in the command that shell is."""
    operands = ((start, *shell_operand(command[start : start + 20])) for start in range(len(command)))
    return {start + at for start, letters, at in operands if "c" in letters}


def with_output(text: str) -> str:
    return _OUTPUT.sub(JOB_OUTPUT, text)


def command_with_output(command: Sequence[str]) -> tuple[str, ...]:
    """A shell expands the variable itself, and would misread a path with a space that was pasted into its text."""
    texts = shell_texts(command)
    return tuple(word if at in texts else with_output(word) for at, word in enumerate(command))
