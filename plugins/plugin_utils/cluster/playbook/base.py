"""The frame of the collection's action plugins."""

from collections.abc import Mapping
from typing import Any

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import ActionBase

from ....module_utils.common.errors import GpuyardError
from . import ending, journal
from .messages import subjects_of

TaskVars = Mapping[str, Any]


class Action(ActionBase):
    """Subclasses give `perform`. A GpuyardError fails the task with its words and no traceback."""

    # The callback `progress` sets this. It then shows what many hosts have to say on one line.
    merge_messages = False

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._host = ""
        self._called = False
        self._warnings: list[str] = []
        self._said: list[str] = []

    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        task_vars = task_vars or {}
        self._host = "" if self._task.run_once else str(task_vars.get("inventory_hostname", ""))
        try:
            result = {"changed": False, **self.perform(self._task.args, task_vars)}
        except GpuyardError as error:
            result = {"failed": True, "msg": str(error)}
        except AnsibleConnectionFailure:
            self._record({"unreachable": True, "blamed": self._target()}, task_vars)
            if ending.is_summarised(self._task) and ending.nobody_is_left(task_vars) and not self.merge_messages:
                # Ansible runs no further task, so the summary cannot wait for its own.
                summary = ending.summary_of({**task_vars, "ansible_play_hosts": []}, self._task.check_mode)
                self.show("\n" + summary.text())
            raise
        except Exception:
            self._record({"failed": True}, task_vars)
            raise
        if result.get("failed") and self._task.run_once:
            # Ansible puts such a failure down to the first host of the play.
            named = sorted(subjects_of(str(result.get("msg", "")), ending.names_of(task_vars)))
            result |= {"blamed": named or self._target()} if named or self._target() else {}
            result |= {"names_hosts": True} if named else {}
        self._record(result, task_vars)
        return {**result, "said": self._said} if self._said else result

    def _target(self) -> list[str]:
        return [str(host) for host in [self._task.delegate_to or self._host] if host]

    def _record(self, result: Mapping[str, Any], task_vars: TaskVars) -> None:
        if not ending.is_summarised(self._task):
            return
        outcomes = (journal.UNREACHABLE, journal.FAILED, journal.CHANGED)
        outcome = next((each for each in outcomes if result.get(each)), journal.OK)
        if self._host and outcome == journal.OK and not self._warnings:
            return
        name, arguments = self._task.action.rpartition(".")[2], self._task.args
        step = f"{name} {arguments.get('action') or arguments.get('stage') or ''}".strip()
        present = set(task_vars["ansible_play_hosts"])
        entry = journal.Entry(
            host=self._host,
            step=step,
            outcome=outcome,
            called=self._called,
            warnings=self._warnings,
            notes=list(result.get("notes", ())) if name == "_control" else [],
            gone=[] if self._host else [host for host in task_vars["ansible_play_hosts_all"] if host not in present],
            blamed=result.get("blamed", []),
        )
        journal.add(entry)

    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        raise NotImplementedError

    def call(self, module: str, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        self._called = True
        try:
            result: dict[str, Any] = self._execute_module(
                module_name=f"gpuyard.cluster.{module}", module_args=dict(arguments), task_vars=task_vars
            )
        finally:
            self._remove_tmp_path(self._connection._shell.tmpdir)  # type: ignore[no-untyped-call]
        self._warnings += self._templar.template(list(result.get("warnings", ())))
        return result

    def send(self, file: str) -> str:
        """Copy a file to a private place on the host, where it stays until the next `call` has ended."""
        folder = self._connection._shell.tmpdir or self._make_tmp_path()
        there: str = self._transfer_file(file, f"{folder.rstrip('/')}/sent")  # type: ignore[no-untyped-call]
        self._fixup_perms2((folder, there), execute=False)  # type: ignore[no-untyped-call]
        return there

    def destination(self, user: str | None) -> str | None:
        """Return this host's SSH destination, which a run's record keeps for commands such as `gpuyard status`."""
        if self._connection.transport == "local":
            return None
        context = self._play_context
        login = f"{user or context.remote_user}@" if user or context.remote_user else ""
        host = str(context.remote_addr)
        if context.port in (None, 22):
            return login + host
        return f"ssh://{login}{f'[{host}]' if ':' in host else host}:{context.port}"

    def warn(self, message: str) -> None:
        self._warnings.append(message)
        self._display.warning(message)

    def show(self, text: str) -> None:
        if self.merge_messages and ending.is_summarised(self._task) and text.startswith(f"{self._host}: "):
            self._said.append(text)
        else:
            self._display.display(text)
