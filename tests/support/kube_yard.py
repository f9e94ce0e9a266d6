"""A user of the backend k8s, who has only the Role of docs/backends/kubernetes.md."""

import re
from pathlib import Path

import yaml

from gpuyard.client.client import Client
from gpuyard.core.run import Job, Run, Target
from tests.support.kube import until
from tests.support.messages import logged

_DOCS = Path(__file__).parents[2].joinpath("docs/backends/kubernetes.md").read_text()
ROLE = yaml.safe_load(re.search(r"```yaml\n(apiVersion: rbac.*?)```", _DOCS, re.DOTALL)[1])
SECRET = "planted-$(X)-'secret"
QUICK = {"GPUYARD_DNS_CACHE_S": "4"}


class Yard:
    def __init__(self, namespace, image, folder):
        self.namespace, self.image, self.folder = namespace, image, folder
        self.target = Target("k8s", kubeconfig=str(namespace.user(ROLE["rules"])))
        self.said = logged()
        self.client = Client(folder / "home")

    def job(self, script, *words, name="job", **fields):
        return Job(name, ("sh", "-c", script, "sh", *words), **{"image": self.image, **fields})

    def submit(self, *words, target=None, **fields):
        secrets = {"TOKEN": SECRET, "LOGIN": '{"auths": {}}'}
        return self.client.submit(Run("test", (self.job(*words, **fields),)), target or self.target, secrets)

    def task(self, record):
        return self.client.status(record).deciding

    def ended(self, record):
        until(lambda: not self.client.status(record).state.active)
        return self.task(record)

    def log(self, record, index=None):
        return b"".join(self.client.logs(record, [(record.run.jobs[0].name, index)])).decode(errors="surrogateescape")

    def fetch(self, record):
        self.client.fetch_all(record, self.folder / record.id)
        return self.folder / record.id

    def pods(self, record):
        return self.namespace.list("pods", labelSelector=f"gpuyard/run={record.id}")

    def left(self, record=None):
        return [each for each in self.namespace.leftovers() if not record or record.id in each]

    def ends_unwatched(self, record):
        def conditions():
            (job,) = self.namespace.list("jobs", labelSelector=f"gpuyard/run={record.id}")
            return {each["type"] for each in job["status"].get("conditions", ())}

        until(lambda: conditions() & {"Complete", "Failed"})

    def lose_pods(self, record):
        """As when an autoscaler removes their node."""
        for pod in self.pods(record):
            self.namespace.delete("pods", pod["metadata"]["name"], gracePeriodSeconds=0)
        until(lambda: not self.pods(record))

    def without(self, *resources):
        """The target of a user who lacks the rights to these."""
        rules = [rule | {"resources": sorted({*rule["resources"]} - {*resources})} for rule in ROLE["rules"]]
        return Target("k8s", kubeconfig=str(self.namespace.user([rule for rule in rules if rule["resources"]])))
