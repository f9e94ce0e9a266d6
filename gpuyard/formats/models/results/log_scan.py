"""What a model's log says: its metric, and whether anything went wrong."""

import math
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.log_lines import lines_with, starts_attempt
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.performance import (
    LABEL,
    NOT_FINITE,
    NUMBER,
    PERFORMANCE,
)

from gpuyard.client.backends import LOG_GAP_LINE
from gpuyard.formats.models.context.settings import LogRules

# Lines that the job prints around the model, so that the output of other scripts is not taken for the model's.
MODEL_STARTS = "gpuyard: the model starts"
MODEL_ENDS = "gpuyard: the model has ended"
# Starts the line that says why a job did not get as far as its model.
_OWN_ERROR = "gpuyard: error: "
_WORKER_FAILED = "failed (exitcode:"
# torchrun logs this with a traceback when the first node's has left ahead of it. Its workers have succeeded by then.
_EXIT_BARRIER = "Error waiting on exit barrier"
_BARRIERS_PREFIX = re.compile(rf"(torch/distributed/\S+:[0-9]+\] ){_EXIT_BARRIER}")
_NOT_THE_MODELS = re.compile(r"gpuyard: |torch/distributed/\S+:[0-9]+\]|^\[node [0-9]+\] $")

ERROR_PATTERNS = (
    "Traceback (most recent call last)",
    "AssertionError:",
    "Exception:",
    "ImportError:",
    "ModuleNotFoundError:",
    "RuntimeError:",
    "ValueError:",
    "OutOfMemoryError",
    "CUDA out of memory",
    "HIP out of memory",
    _WORKER_FAILED,
    # The bare word also stands in "0 FAILED" and in the names of settings, so only test runners' verdicts count.
    "FAILED (errors=",
    "FAILED (failures=",
    "[  FAILED  ]",
)
# Warnings, Ray without its metrics agent, and profilers' own chatter.
BENIGN_PATTERNS = ("FutureWarning", "metrics exporter agent", "the metrics agent", "[rocprofv3]", "rpd_tracer:")

_FALLBACK_LABEL = "train_samples_per_second"
_FALLBACK = re.compile(rf"""{_FALLBACK_LABEL}['"\s:=]++({NUMBER})""")


@dataclass(frozen=True)
class Findings:
    # As it was printed. Empty if there is none.
    performance: str = ""
    metric: str = ""
    error: str | None = None
    # A line that says "performance:" and gives no result.
    near_miss: str = ""
    # Whether the target has lost some lines, which may have held an earlier metric or an error.
    has_gap: bool = False


@dataclass
class _Attempt:
    errors: tuple[str, ...]
    benign: tuple[str, ...]
    result: tuple[str, str] | None = None
    fallback: tuple[str, str] | None = None
    near_miss: str = ""
    not_finite: bool = False
    # Both by node.
    in_model: dict[int, bool] = field(default_factory=dict)
    first_errors: dict[int, str] = field(default_factory=dict)
    # The nodes whose MODEL_STARTS may have been in a gap.
    unsure: set[int] = field(default_factory=set)
    has_gap: bool = False

    def read(self, node: int, text: str) -> None:
        if text.startswith(LOG_GAP_LINE):
            self.has_gap = True
            if node not in self.in_model:
                self.in_model[node] = True
                self.unsure.add(node)
            return
        if text.endswith(MODEL_STARTS) and node in self.unsure:
            self.unsure.remove(node)
            del self.in_model[node]
            if node == 0:
                self.result, self.fallback, self.near_miss, self.not_finite = None, None, "", False
        if text.endswith(MODEL_STARTS) and node not in self.in_model:
            self.in_model[node] = True
            self.first_errors.pop(node, None)
            return
        # A node that prints no marks of its own keeps to the first one's.
        if not self.in_model.get(node, self.in_model.get(0, False)):
            return
        if text.endswith(MODEL_ENDS):
            # The model's last line may lack its line feed.
            text = text.removesuffix(MODEL_ENDS)
            self.in_model[node] = False
        if node == 0 and not self.result:
            self._read_metric(text)
        if barrier := _BARRIERS_PREFIX.search(text):
            # Each line of that one message names the same place in torch's source.
            self.benign = tuple({*self.benign, barrier[1]})
        if node not in self.first_errors:
            found = next((pattern for pattern in self.errors if pattern in text), None)
            if found and not any(pattern in text for pattern in self.benign):
                self.first_errors[node] = (f"[node {node}] " if node else "") + _excerpt(text, found)

    def _read_metric(self, text: str) -> None:
        match = PERFORMANCE.search(text)
        if match and math.isfinite(float(match[1])):
            self.result = match[1], match[2]
        elif match or NOT_FINITE.search(text):
            self.not_finite, self.near_miss = True, _excerpt(text, LABEL)
        elif LABEL in text and not self.near_miss:
            self.near_miss = _excerpt(text, LABEL)
        if not self.fallback and (match := _FALLBACK.search(text)) and math.isfinite(float(match[1])):
            self.fallback = match[1], "samples_per_second"

    def findings(self) -> Findings:
        # A model that reports nan has said what its result is, and the fallback must not paper over that.
        result = self.result or (None if self.not_finite else self.fallback)
        error = next(iter(self.first_errors.values()), None)
        return Findings(*(result or ("", "")), error, "" if result else self.near_miss, self.has_gap)


def scan(log: Path, rules: LogRules) -> Findings:
    """Read what the last attempt printed between MODEL_STARTS and MODEL_ENDS, or the log's end."""
    patterns = ERROR_PATTERNS if rules.errors is None else rules.errors
    errors = tuple(filter(None, patterns)) if rules.scan else ()
    benign = (*BENIGN_PATTERNS, *filter(None, rules.benign))
    attempt = _Attempt(errors, benign)
    marks = (MODEL_STARTS, MODEL_ENDS, LOG_GAP_LINE, LABEL, _FALLBACK_LABEL, _EXIT_BARRIER)
    for node, text in lines_with(log, (*marks, *errors)):
        if starts_attempt(node, text):
            attempt = _Attempt(errors, benign)
        else:
            attempt.read(node, text)
    return attempt.findings()


def _excerpt(text: str, around: str) -> str:
    start = max(text.find(around) - 60, 0)
    return text[start : start + 240].strip()


def with_last_words(findings: Findings, log: Path) -> Findings:
    """For a failure that no pattern explains, or only torchrun's notice: quote what the model printed last."""
    if findings.error and _WORKER_FAILED not in findings.error:
        return findings
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - 65536))
        tail = file.read().decode(errors="replace")
    if not findings.error and MODEL_ENDS not in tail and _OWN_ERROR in tail:
        return replace(findings, error=tail.rpartition(_OWN_ERROR)[2].partition("\n")[0][:600])
    before, found, _ = tail.partition(_WORKER_FAILED) if findings.error else tail.rpartition(MODEL_ENDS)
    lines = before.rpartition(MODEL_STARTS)[2].splitlines() if found else []
    own = (line.strip() for line in reversed(lines) if not _NOT_THE_MODELS.search(line))
    return replace(findings, error=next((line[:200] for line in own if line), findings.error))
