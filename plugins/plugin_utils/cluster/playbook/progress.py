"""The callback `progress`: collect what a task says on all hosts, and show each distinct thing once."""

import atexit
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ansible.plugins.callback import CallbackBase

from ....module_utils.slurm.hostlist import compress
from . import journal
from .base import Action
from .ending import is_summarised, summary_of
from .messages import merged, without_lines
from .phases import Heartbeat, phase_of

_OURS = "gpuyard.cluster."
_RED, _PURPLE, _BLUE = "red", "bright purple", "bright blue"


class Progress(CallbackBase):
    def __init__(self) -> None:
        super().__init__()
        Action.merge_messages = True
        # The heartbeat's thread shares what follows.
        self._lock = threading.RLock()
        self._heartbeat = Heartbeat(0, self._beat)
        self._play: Any = None
        self._task: Any = None
        self._phase = ""
        self._waiting: set[str] = set()
        # What the present task has said, by its kind, with the host of each.
        self._pending: dict[str, list[tuple[str, str]]] = {}
        self._failed_items: dict[str, list[Mapping[str, Any]]] = {}
        self._diffs: dict[str, tuple[str, set[str]]] = {}
        self._seen_diffs: set[str] = set()
        self._seen_warnings: set[str] = set()
        self._seen_lines: set[str] = set()
        # For a host that ran a task for all: the hosts that its failure is about.
        self._blamed: dict[str, list[str]] = {}
        self._changed: set[str] = set()
        self._summary_owed = self._summary_is_last = False

    def v2_playbook_on_start(self, playbook: Any) -> None:
        self._heartbeat = Heartbeat(self.get_option("heartbeat"), self._beat)  # type: ignore[no-untyped-call]
        # Ansible calls nothing after Ctrl-C.
        atexit.register(self._interrupted)

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self._flush()
        self._play = play
        # Our playbooks begin with a check of the inventory, which is no phase, and which --limit leaves out.
        if play.get_name() != "Check the inventory":
            self._enter(play.get_name().strip(), mark="==>")

    def v2_playbook_on_no_hosts_matched(self) -> None:
        if self._phase == self._play.get_name().strip():
            self._show("No host matches.")

    def v2_playbook_on_task_start(self, task: Any, is_conditional: bool = False) -> None:
        self._flush()
        self._task = task
        if task.action == f"{_OURS}_summary":
            self._heartbeat.stop()
        elif task.action not in (f"{_OURS}_blame", "meta", "ansible.builtin.meta"):
            self._summary_is_last = False
            if (phase := phase_of(task)) and phase != self._phase:
                self._enter(phase, mark=" ->")
        self._summary_owed |= is_summarised(task) and task._role is not None

    def v2_playbook_on_handler_task_start(self, task: Any) -> None:
        self._flush()
        self._task = task

    def v2_runner_on_start(self, host: Any, task: Any) -> None:
        with self._lock:
            self._waiting.add(host.get_name())

    def v2_runner_on_ok(self, result: Any) -> None:
        self._finish(result)
        if result.is_changed() and not _is_for_the_cluster(result.task):
            self._changed.add(result.host.get_name())
        if result.task.action == f"{_OURS}_summary":
            self._summary_owed, self._summary_is_last = False, True
        for each in _items(result):
            if each.get("_ansible_verbose_always") and "censored" not in each:
                text = self._message(each, result.task.action)
                self._add("message", "" if _is_for_the_cluster(result.task) else result.host.get_name(), text)

    def v2_runner_on_skipped(self, result: Any) -> None:
        self._finish(result)

    def v2_runner_item_on_failed(self, result: Any) -> None:
        self._failed_items.setdefault(result.host.get_name(), []).append(result.result)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        failures = self._finish(result)
        task, data = result.task, result.result
        if ignore_errors or task.action == f"{_OURS}_blame":
            return
        if data.get("in_summary"):
            # The summary, which comes next, has each cause beside its node.
            return
        host = "" if data.get("names_hosts") else self._place(result)
        self._blamed[result.host.get_name()] = data.get("blamed") or [host or result.host.get_name()]
        for each in failures:
            self._add("ERROR", host, _error(each, task))

    def v2_runner_on_unreachable(self, result: Any) -> None:
        failures = self._finish(result)
        # Ansible ends the run over a task that runs once, even where it says that it ignores this.
        if not result.task.ignore_unreachable or result.task.run_once:
            host = str(result.task.delegate_to or result.host.get_name())
            self._blamed[result.host.get_name()] = [host]
            for each in failures:
                why = str(each.get("censored") or each.get("msg", ""))
                self._add("UNREACHABLE", host, why.removeprefix("Task failed: ").strip())

    def v2_on_file_diff(self, result: Any) -> None:
        for each in _items(result):
            if each.get("changed") and (diffs := each.get("diff")):
                for diff in diffs if isinstance(diffs, list) else [diffs]:
                    self._add_diff(diff, "" if _is_for_the_cluster(result.task) else result.host.get_name())

    def v2_playbook_on_stats(self, stats: Any) -> None:
        self._flush()
        self._heartbeat.stop()
        if self._summary_owed and stats.dark:
            # No host was left to run the summary's task.
            manager = self._play.get_variable_manager()
            first = manager._inventory.get_host(next(iter(stats.dark)))
            known = manager.get_vars(play=self._play, host=first) | {"ansible_play_hosts": []}
            known["ansible_play_hosts_all"] = [host for host in stats.processed if host != "localhost"]
            self._show("\n" + summary_of(known, self._play.check_mode).text())
        elif not self._summary_is_last:
            self._release_warnings()
            self._show(self._recap(stats))
        self._summary_owed = False

    def _recap(self, stats: Any) -> str:
        def blamed(counts: Mapping[str, int]) -> list[str]:
            return [name for host, count in counts.items() if count for name in self._blamed.get(host, [host])]

        verb = "Would change" if self._play and self._play.check_mode else "Changed"
        facts = (("Failed", blamed(stats.failures)), ("Unreachable", blamed(stats.dark)), (verb, [*self._changed]))
        result = "FAILED" if facts[0][1] or facts[1][1] else "succeeded"
        return " ".join([f"\nThe run {result}.", *(f"{what}: {compress(hosts)}." for what, hosts in facts if hosts)])

    def _place(self, result: Any) -> str:
        """Return the host on which a task went wrong, or nothing if it is about the whole cluster."""
        task, host = result.task, result.host.get_name()
        if task.delegate_to and task.delegate_to != host:
            return str(task.delegate_to) if task.run_once else f"{host} (on {task.delegate_to})"
        return "" if _is_for_the_cluster(task) and not task.delegate_to else str(host)

    def _finish(self, result: Any) -> list[Mapping[str, Any]]:
        """Take a result's warnings. Return the items of its loop that failed, or else the result itself."""
        host, data = result.host.get_name(), result.result
        with self._lock:
            self._waiting.discard(host)
        about = "" if _is_for_the_cluster(result.task) else host
        warnings = [str(each) for each in data.pop("warnings", None) or ()]
        if warnings and is_summarised(result.task):
            journal.add(journal.Entry(host=about, warnings=warnings))
        else:
            for warning in warnings:
                self._add("WARNING", about, warning)
        if result.task.action.startswith(_OURS):
            for text in data.get("said", ()):
                self._add("message", host, text)
        self._handle_warnings(data)
        return self._failed_items.pop(host, None) or [data]

    def _message(self, data: Mapping[str, Any], action: str) -> str:
        if "msg" not in data:
            shown = dict(data)
            self._clean_results(shown, action)  # type: ignore[no-untyped-call]
            return str(self._dump_results(shown)).lstrip("\n").strip()
        message = data["msg"]
        return "\n".join(map(str, message)) if isinstance(message, list) else str(message)

    def _add(self, kind: str, host: str, text: str) -> None:
        with self._lock:
            self._pending.setdefault(kind, []).append((host, text))

    def _add_diff(self, diff: Any, host: str) -> None:
        render: Callable[[Any], str] = self._get_diff
        if text := render(diff).rstrip():
            # A template's diff names a temporary file, which differs from host to host.
            key = render({**diff, "after_header": ""} if isinstance(diff, Mapping) else diff)
            with self._lock:
                self._diffs.setdefault(key, (text, set()))[1].add(host)

    def _flush(self) -> None:
        with self._lock:
            pending, diffs, self._pending, self._diffs = self._pending, self._diffs, {}, {}
            for key, (text, hosts) in diffs.items():
                if key not in self._seen_diffs:
                    self._show(text if "" in hosts else f"{compress(hosts)}:\n{text}")
            self._seen_diffs |= diffs.keys()
            for text in merged(pending.get("message", ())):
                self._show(text)
            self._warn(merged(pending.get("WARNING", ())))
            for kind in ("UNREACHABLE", "ERROR"):
                for text in merged(pending.get(kind, ())):
                    # A rollback gives Slurm's reason before it starts, and fails with it afterwards.
                    self._show(f"{kind}: {without_lines(text, self._seen_lines) or text}", _RED)
            told = (text for host, text in pending.get("message", ()) if not host)
            self._seen_lines |= {line.strip() for text in told for line in text.splitlines()}

    def _warn(self, warnings: list[str]) -> None:
        for text in warnings:
            if text not in self._seen_warnings:
                self._seen_warnings.add(text)
                self._display.display(f"WARNING: {text}", color=_PURPLE, stderr=True)

    def _release_warnings(self) -> None:
        """Show the warnings that were kept for a summary that has not come."""
        self._warn(merged((entry.host, each) for entry in journal.take() for each in entry.warnings))

    def _interrupted(self) -> None:
        self._heartbeat.stop()
        self._flush()
        if self._summary_owed:
            self._release_warnings()
            self._show(f"The run was cut short at: {self._task.name}. Run it again to finish it.", _RED)

    def _enter(self, phase: str, mark: str) -> None:
        self._phase = phase
        self._show(f"{mark} {phase}", _BLUE)
        self._heartbeat.restart()

    def _beat(self, seconds: float) -> None:
        with self._lock:
            task = self._task
            # A prompt is waiting for its answer.
            if task is None or task.action.rpartition(".")[2] == "pause":
                return
            self._flush()
            hosts = f" ({compress(self._waiting)})" if self._waiting and not task.run_once else ""
            self._show(f"    after {int(seconds) // 60}:{int(seconds) % 60:02}: {task.name or task.action}{hosts}")

    def _show(self, text: str, color: str | None = None) -> None:
        self._display.display(text, color=color)
        # Ansible leaves that to the end of the run, and a pipe would show nothing until then.
        sys.stdout.flush()


def _is_for_the_cluster(task: Any) -> bool:
    """Return whether it is one of our tasks that runs once. Its host is merely the first of the play."""
    role = task._role.get_name() if task._role else ""
    return bool(task.run_once) and (task.action.startswith(_OURS) or role.startswith(_OURS))


def _items(result: Any) -> Iterator[Mapping[str, Any]]:
    """Yield the result of each item of a loop, or else the task's own."""
    data = result.result
    items = data.get("results") if result.task.loop or result.task.loop_with else None
    yield from [each for each in items if isinstance(each, Mapping)] if items and "censored" not in data else [data]


def _error(data: Mapping[str, Any], task: Any) -> str:
    name = task.name or task.action
    if "censored" in data:
        return f"{name}: {data['censored']}"
    said = [data.get("msg"), data.get("reason"), data.get("module_stderr") or data.get("stderr") or data.get("stdout")]
    text = "\n".join(str(each).strip() for each in said if each).removeprefix("Task failed: ")
    # Our own messages stand by themselves.
    if task.action.startswith(_OURS) or (task.action.endswith("fail") and _is_for_the_cluster(task)):
        return text
    return f"{name}: {text or 'it failed, with no message.'}"
