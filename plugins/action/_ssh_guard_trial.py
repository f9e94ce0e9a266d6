"""Private action: guard a node's SSH, and keep that only if it adopts a user's login and admits the admin's."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from ansible.errors import AnsibleError

from ..module_utils.cluster.proof.settings import PROOF_USER
from ..module_utils.common.errors import GpuyardError
from ..plugin_utils.cluster.playbook.base import Action, TaskVars

_TRIAL_SECONDS = 120


class ActionModule(Action):
    def perform(self, arguments: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        host = task_vars["inventory_hostname"]
        if self._connection.transport != "ssh":
            self.warn(f"{host}: SSH is left unguarded, since only the connection `ssh` can try a fresh login.")
            return {}
        user = self._connection.get_option("remote_user")
        request = {**task_vars["_gpuyard_host"]["features"]["ssh_guard"], "users": [user] if user else []}
        request["seconds"] = _TRIAL_SECONDS
        begun = self.call("_ssh_guard", {"step": "begin", "request": request}, task_vars)
        if begun.get("unproven"):
            begun = self._try_adoption(request, task_vars)
        if "waiting" in begun:
            state = "SSH is guarded, but no user's login was tried" if begun.get("guarded") else "SSH is not guarded"
            self.warn(f"{host}: {state} yet: {begun['waiting']}. A later run tries again.")
        if not begun.get("on_trial"):
            return begun
        try:
            open_already = self._ports()
            with self._fresh_logins():
                if self._ports() == open_already:
                    raise GpuyardError("SSH reused the open connection. Take -S out of its arguments.")
                # Through the new login too, which shows that it can still become root.
                self._step("keep", task_vars)
        except (AnsibleError, GpuyardError) as error:
            cause = " ".join(str(error).split())
            raise GpuyardError(
                f"gpuyard_ssh_guard: a fresh login to {host} did not confirm the guard, so {self._undo(task_vars)}. "
                f"See sshd's journal there. The cause: {cause}"
            ) from None
        return {"changed": True}

    def _try_adoption(self, request: Mapping[str, Any], task_vars: TaskVars) -> dict[str, Any]:
        # A site whose rules refuse the jobs of the proof's own user has named another.
        testers = dict.fromkeys(
            [PROOF_USER, self._templar.template(task_vars.get("gpuyard_verify_user")) or PROOF_USER]
        )
        result = self.call("_ssh_guard_adoption", {"request": request, "testers": list(testers)}, task_vars)
        if result.get("failed") or "fault" in result:
            outcome = "the earlier guard stays untried" if result.get("guarded") else self._undo(task_vars)
            raise GpuyardError(
                f"gpuyard_ssh_guard: the trial with a user's login to {task_vars['inventory_hostname']} failed, so "
                f"{outcome}. The cause: {result.get('fault') or result['msg']} See sshd's journal there."
            )
        return result

    def _ports(self) -> str:
        found = self._low_level_execute_command("printenv SSH_CONNECTION", sudoable=False)  # type: ignore[no-untyped-call]
        if found["rc"] != 0:
            raise GpuyardError(found["stderr"] or "the login ran no command.")
        return str(found["stdout"])

    @contextlib.contextmanager
    def _fresh_logins(self) -> Iterator[None]:
        connection: Any = self._connection
        usual = connection.get_option("ssh_args")
        # ssh takes the first value of each option, and these arguments come first. sshd may still be reloading.
        fresh = "-o ControlMaster=no -o ControlPath=none -o ConnectionAttempts=5"
        connection.set_option("ssh_args", f"{fresh} {usual or ''}")
        try:
            yield
        finally:
            connection.set_option("ssh_args", usual)

    def _step(self, step: str, task_vars: TaskVars) -> None:
        result = self.call("_ssh_guard", {"step": step}, task_vars)
        if result.get("failed"):
            raise GpuyardError(result["msg"])

    def _undo(self, task_vars: TaskVars) -> str:
        try:
            self._step("undo", task_vars)
        except (AnsibleError, GpuyardError):
            return f"the node undoes it by itself within {_TRIAL_SECONDS} s"
        return "it was undone"
