"""Read a script's #SBATCH lines as sbatch does. Pure."""

import re
from collections.abc import Iterator, Sequence

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.frozen import frozen

# The options of Slurm 22.05 to 26.05, each with its letter if it has one.
_NEED_A_VALUE = """
    account/A acctg-freq array/a batch bb bbf begin/b chdir/D cluster cluster-constraint clusters/M comment constraint/C
    container container-id core-spec/S cores-per-socket cpu-freq cpus-per-gpu cpus-per-task/c deadline delay-boot
    dependency/d distribution/m error/e exclude/x export export-file extra extra-node-info/B gid gpu-bind gpu-freq
    gpus/G gpus-per-node gpus-per-socket gpus-per-task gres gres-flags hint input/i job-name/J kill-on-invalid-dep
    licenses/L mail-type mail-user mcs-label mem mem-bind mem-per-cpu mem-per-gpu mincpus network nodefile/F nodelist/w
    nodes/N ntasks/n ntasks-per-core ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode output/o partition/p
    power prefer priority profile qos/q reservation segment signal sockets-per-node switches tasks-per-node thread-spec
    threads-per-core time/t time-min tmp tres-bind tres-per-task uid wait-all-nodes wckey wrap"""
_TAKE_NONE = """
    consolidate-segments contiguous help/h hold/H ignore-pbs no-requeue overcommit/O oversubscribe/s parsable quiet/Q
    reboot spread-job spread-segments stepmgr test-only usage use-min-nodes verbose/v version/V wait/W"""
# These take a value only where it is attached.
_MAY_HAVE_ONE = "exclusive get-user-env nice no-kill/k oom-kill-step propagate requeue resv-ports"


def _letters(*lists: str) -> dict[str, str]:
    return {name: letter for name, _, letter in (each.partition("/") for each in " ".join(lists).split())}


LETTERS = _letters(_NEED_A_VALUE, _TAKE_NONE, _MAY_HAVE_ONE)
NEED_A_VALUE = frozenset(_letters(_NEED_A_VALUE))
_FLAGS = frozenset(_letters(_TAKE_NONE))
_BY_LETTER = {letter: name for name, letter in LETTERS.items() if letter}
_SYNONYMS = {"cluster": "clusters", "tasks-per-node": "ntasks-per-node"}
# C's, which has no other script's spaces.
_SPACE = " \t\v\f\r"
_DIRECTIVE = re.compile(r"#SBATCH|#SLURM")


@frozen
class Option:
    # In full, without hyphens in front.
    name: str
    value: str | None = None
    # Such as "job.sbatch:3". Empty for the command line.
    place: str = ""

    def __str__(self) -> str:
        return f"--{self.name}" if self.value is None else f"--{self.name}={self.value}"

    def fault(self, words: str) -> str:
        return f"{self.place}{': ' * bool(self.place)}{self}: {words}"


def option(name: str, value: str | None, place: str = "") -> Option:
    return Option(_SYNONYMS.get(name, name), value, place)


def has_directives(text: str) -> bool:
    return any(line.startswith("#SBATCH") for _, line in _header(text))


def directives(text: str, file: str) -> list[Option]:
    words: list[tuple[str, str]] = []
    foreign = None
    for number, line in _header(text):
        place = f"{file}:{number}"
        if found := _DIRECTIVE.match(line):
            words += [(word, place) for word in _words(line[found.end() :], place)]
        elif re.match(r"#(PBS|BSUB)\s+-", line):
            foreign = foreign or f"{place}: sbatch would also read this {line.split()[0]} line, which gpuyard cannot."
    options = list(_options(words))
    if foreign and all(each.name != "ignore-pbs" for each in options):
        raise GpuyardError(f"{foreign} Write it as an #SBATCH line, or add #SBATCH --ignore-pbs.")
    return options


def passed_over(text: str, file: str) -> Iterator[str]:
    """Yield a sentence for each line that looks like a directive, and that sbatch takes for a comment."""
    last = max((number for number, _ in _header(text)), default=0)
    for number, line in enumerate(text.split("\n"), 1):
        if number > last and line.startswith("#SBATCH"):
            why = "it comes after the first command"
        # "# SBATCH" is a usual way to turn a line off.
        elif number <= last and re.match(r"\s+#SBATCH|#(?!SBATCH)(?i:sbatch)\s+-", line):
            why = "it does not start with exactly #SBATCH"
        else:
            continue
        yield f"{file}:{number}: this line is only a comment, as it is for sbatch, since {why}."


def _header(text: str) -> Iterator[tuple[int, str]]:
    """The lines above the first command."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.lstrip(_SPACE)[:1] not in ("", "#"):
            return
        yield number, line


def _words(line: str, place: str) -> Iterator[str]:
    """Not as a shell would: a backslash works in both kinds of quotes, and # starts a comment even inside a word."""
    word, quote, started = "", "", False
    characters = iter(f"{line}\n")
    for character in characters:
        if character == "\\":
            word, started = word + next(characters).strip("\n"), True
        elif quote:
            word, quote = (word, "") if character == quote else (word + character, quote)
        elif character in "\"'":
            quote, started = character, True
        elif character == "#":
            break
        elif character not in f"{_SPACE}\n":
            word, started = word + character, True
        elif word:
            yield word
            word, started = "", False
        elif started:
            raise GpuyardError(f"{place}: sbatch would drop all that follows the empty quotes. Remove them.")
    if quote:
        raise GpuyardError(f"{place}: the quote {quote} is never closed. Close it.")
    if word:
        yield word


def _options(words: Sequence[tuple[str, str]]) -> Iterator[Option]:
    """As getopt_long does."""
    left = list(reversed(words))
    while left:
        word, place = left.pop()
        if word.lower() in ("hetjob", "packjob", ":"):
            raise GpuyardError(f"{place}: gpuyard cannot follow a heterogeneous job ({word}). Submit it with sbatch.")
        if not re.match("--?[^-]", word):
            raise GpuyardError(f"{place}: {word!r} is not an option. Write --NAME=VALUE, and quote a value's spaces.")
        value: str | None
        if word.startswith("--"):
            start, equals, attached = word[2:].partition("=")
            name, value = _completed(start, place), attached if equals else None
        elif word[1] not in _BY_LETTER:
            raise GpuyardError(f"{place}: sbatch has no option {word[:2]}. `sbatch --help` lists them.")
        else:
            name, value = _BY_LETTER[word[1]], word[2:] or None
            if value and name in _FLAGS:
                left.append((f"-{value}", place))
                value = None
        # An option that we do not know may be a plugin's, which only the cluster can judge.
        is_plugins = name not in LETTERS and left and left[-1][1] == place and not left[-1][0].startswith("-")
        if value is None and (name in NEED_A_VALUE or is_plugins):
            # sbatch would take the next line's option for the value.
            if not left or (left[-1][1] != place and left[-1][0].startswith("-")):
                raise GpuyardError(f"{place}: --{name} has no value. Write --{name}=VALUE.")
            value = left.pop()[0]
        yield option(name, value, place)


def _completed(start: str, place: str) -> str:
    names = [start] if start in LETTERS else [name for name in LETTERS if name.startswith(start)]
    if len(names) > 1:
        raise GpuyardError(f"{place}: --{start} could be --{' or --'.join(names)}. Write it in full.")
    return names[0] if names else start
