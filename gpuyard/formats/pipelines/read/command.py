"""A stage's command: split into words as `sh` would, with nothing expanded."""

import re

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.plugin_utils.documents import Field

from gpuyard.formats.pipelines.read.findings import Findings, short

_PIECE = re.compile(
    r"""(?P<space>[ \t\n]+) | (?P<bare>[^ \t\n'"\\]+) | '(?P<single>[^']*)' | "(?P<double>(?:[^"\\]|\\.)*+)"
    | (?P<joined>\\\n) | \\(?P<escaped>.)""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE_IN_QUOTES = re.compile(r"""\\(?:([$`"\\])|\n)""")
_OPERATOR = re.compile(r"&&|\|\||>>|[|;<>&*]")
_EXPANSION = re.compile(r"\$[A-Za-z_][A-Za-z0-9_]*|\$\{[A-Za-z0-9_]*\}?|\$\(|`")
_ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*=")
_SHELLS = {"sh", "bash", "dash", "ash", "ksh", "zsh"}
_LINE_BREAK = "a line break"
# What a web page or a word processor makes of a space, a quote or the hyphens of an option.
_PASTED = re.compile(r"[\u00a0\u200b]|(?<![^ ])[\u2013\u2014\u2018\u201c](?=\S)")


def read_command(at: Field, stage: str, findings: Findings) -> tuple[str, ...]:
    """Read the command of the stage `at`. `stage` is how a message starts: Stage 'train'."""
    command = at["command"]
    value = command.value
    if value in (None, []) or (isinstance(value, str) and not value.strip()):
        findings.error(command, f"{stage} must have a 'command' field.")
        return ()
    if isinstance(value, list):
        texts = [item.verbatim() if item.given else item.required().text() for item in command.items()]
        if None in texts:
            return ()
        words = [text or "" for text in texts]
        operators = [word for word in words if _OPERATOR.fullmatch(word)]
        expansions = [found for word in words for found in _EXPANSION.findall(word)]
    elif (text := command.verbatim()) is None:
        return ()
    else:
        try:
            words, operators, expansions = split(text)
        except GpuyardError as error:
            findings.error(command, f"{stage} has a command that cannot be split into words: {error}")
            return ()
    first = "".join(words[:1])
    if not first or first.startswith("-"):
        findings.error(command, f"{stage} has a command that starts with '{short(first)}', which is no program.")
    elif found := _ASSIGNMENT.match(first):
        message = f"{stage} has a command that starts with '{short(found[0])}', but no shell runs it."
        findings.warn(command, f"{message} Set the variable in params.")
    elif isinstance(value, list) and " " in first and not first.startswith(("/", ".")):
        findings.warn(command, f"{stage} has a command whose program has a space in its name. Give each word an item.")
    if found := _PASTED.search(" ".join(words)):
        message = f"{stage} has the character U+{ord(found[0]):04X} in its command, as text copied from a page does."
        findings.warn(command, f"{message} If a plain space, quote or hyphen was meant, type that.")
    if _LINE_BREAK in operators:
        findings.error(
            command,
            f"{stage} has a command of several lines, which would run as one command line. "
            "For one command, end each line but the last with a backslash. For several, write: bash -ec '...'.",
        )
        operators = [each for each in operators if each != _LINE_BREAK]
    if idle := list(dict.fromkeys(operators if _calls_a_shell(words) else operators + expansions)):
        shown = ", ".join(f"'{short(each)}'" for each in idle[:5])
        findings.warn(
            command,
            f"{stage} has {shown} in its command, but no shell runs it, so that has no special meaning. "
            "To use a shell, write: bash -c '...'.",
        )
    return tuple(words)


def split(text: str) -> tuple[list[str], list[str], list[str]]:
    """Return the words, then the operators and the expansions that a shell would have acted on."""
    words: list[list[str]] = []
    operators: list[str] = []
    expansions: list[str] = []
    position, in_word, broken = 0, False, False
    while position < len(text):
        if not (piece := _PIECE.match(text, position)):
            if text[position] == "\\":
                raise GpuyardError("it ends in a backslash. Remove it.")
            raise GpuyardError(f"the {text[position]} at character {position + 1} is never closed. Close it.")
        position, kind = piece.end(), piece.lastgroup or ""
        part = piece[kind]
        if kind == "space":
            in_word, broken = False, broken or (bool(words) and "\n" in part)
        if kind in ("space", "joined"):
            continue
        if broken:
            operators.append(_LINE_BREAK)
            broken = False
        if kind == "bare":
            operators += ["#"] if part.startswith("#") and not in_word else []
            operators += _OPERATOR.findall(part)
            expansions += _EXPANSION.findall(part)
        elif kind == "double":
            expansions += _EXPANSION.findall(_ESCAPE_IN_QUOTES.sub(" ", part))
            part = _ESCAPE_IN_QUOTES.sub(r"\1", part)
        if not in_word:
            words.append([])
        in_word = True
        words[-1].append(part)
    return ["".join(word) for word in words], operators, expansions


def _calls_a_shell(words: list[str]) -> bool:
    """Whether the command hands text to a shell, as `uv run bash -lc "echo $HOME"` does."""
    shell = next((index for index, word in enumerate(words) if word.rpartition("/")[2] in _SHELLS), len(words))
    return any(re.fullmatch(r"-[a-z]{1,9}", word) and "c" in word for word in words[shell:])
