"""Plain JSON to and from a Kubernetes API server, so that tests judge the product by other code than its own."""

import json
import threading

import requests
from kubernetes import client, config

_GROUPS = {
    "jobs": "apis/batch/v1",
    "endpointslices": "apis/discovery.k8s.io/v1",
    "storageclasses": "apis/storage.k8s.io/v1",
    "roles": "apis/rbac.authorization.k8s.io/v1",
    "rolebindings": "apis/rbac.authorization.k8s.io/v1",
    "priorityclasses": "apis/scheduling.k8s.io/v1",
    "runtimeclasses": "apis/node.k8s.io/v1",
    "mutatingwebhookconfigurations": "apis/admissionregistration.k8s.io/v1",
    "customresourcedefinitions": "apis/apiextensions.k8s.io/v1",
    "workflows": "apis/argoproj.io/v1alpha1",
}


class Refused(Exception):
    def __init__(self, code, text):
        super().__init__(f"{code}: {text}")
        self.code = code


class Api:
    """`kind` is a plural such as "pods". Without a namespace it reaches what has none, or lists across all."""

    def __init__(self, kubeconfig, namespace=None):
        self.kubeconfig, self.namespace = kubeconfig, namespace
        self.settings = client.Configuration()
        config.load_kube_config(str(kubeconfig), client_configuration=self.settings, persist_config=False)
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.mount("https://", requests.adapters.HTTPAdapter(pool_maxsize=64))
        self._session.verify = self.settings.verify_ssl and (self.settings.ssl_ca_cert or True)
        if self.settings.cert_file:
            self._session.cert = (self.settings.cert_file, self.settings.key_file)
        self._log_in()

    def _log_in(self):
        self._session.headers.update({entry["key"]: entry["value"] for entry in self.settings.auth_settings().values()})

    def call(self, method, path, body=None, content_type="application/json", stream=False, **query):
        # A real cluster's token expires. Renewing it reads os.environ, which tests change while other threads run.
        if threading.current_thread() is threading.main_thread():
            self._log_in()
        headers = {"Content-Type": content_type}
        data = None if body is None else json.dumps(body)
        url, timeout = f"{self.settings.host}/{path}", (30, None if stream else 60)
        answer = self._session.request(method, url, query, data, headers, stream=stream, timeout=timeout)
        if not answer.ok:
            raise Refused(answer.status_code, answer.text)
        return answer

    def path(self, kind, name="", namespace=None):
        namespace = namespace or self.namespace
        parts = (_GROUPS.get(kind, "api/v1"), namespace and f"namespaces/{namespace}", kind, name)
        return "/".join(filter(None, parts))

    def get(self, kind, name, namespace=None):
        """Give None for an object that is not there."""
        return self._if_there("GET", self.path(kind, name, namespace))

    def list(self, kind, namespace=None, **query):
        return self.call("GET", self.path(kind, "", namespace), **query).json()["items"]

    def create(self, kind, body, namespace=None):
        return self.call("POST", self.path(kind, "", namespace), body, fieldValidation="Strict").json()

    def patch(self, kind, name, body, namespace=None):
        style = "merge" if kind == "workflows" else "strategic-merge"
        return self.call("PATCH", self.path(kind, name, namespace), body, f"application/{style}-patch+json").json()

    def delete(self, kind, name, namespace=None, **options):
        self._if_there("DELETE", self.path(kind, name, namespace), {"propagationPolicy": "Background", **options})

    def _if_there(self, *request):
        try:
            return self.call(*request).json()
        except Refused as error:
            if error.code != 404:
                raise
            return None
