"""Which cluster and namespace a Target means. It reads the kubeconfig as kubectl does, and needs no client."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.backends.kubernetes.objects import is_dns_label
from gpuyard.core.run import Target

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def resolved(target: Target, needed: bool) -> Target:
    """Fill in what kubectl would take today, so that the record still means this cluster after the defaults change.

    Unless a cluster is `needed`, a kubeconfig may be missing. One that stays None means the cluster that we run in.
    """
    if target.namespace is not None and not is_dns_label(target.namespace):
        raise GpuyardError(f"{target.namespace!r} cannot be a namespace. Use up to 63 of a-z, 0-9 and hyphens.")
    named = target.kubeconfig or os.environ.get("KUBECONFIG")
    paths = [os.path.abspath(os.path.expanduser(each)) for each in (named or "~/.kube/config").split(":") if each]
    try:
        if found := [path for path in paths if os.path.exists(path)]:
            return _from_files(target, found)
        if not named and not target.kube_context and needed and _OWN_NAMESPACE.exists():
            return replace(target, namespace=target.namespace or _OWN_NAMESPACE.read_text().strip())
        raise GpuyardError(f"There is no kubeconfig at {' or '.join(paths)}. Give --kubeconfig, or set KUBECONFIG.")
    except GpuyardError:
        if needed:
            raise
        return replace(target, namespace=target.namespace or "default")


def _from_files(target: Target, paths: list[str]) -> Target:
    chosen, namespaces = target.kube_context, dict[str, str]()
    for path in paths:
        try:
            content: Any = yaml.load(Path(path).read_bytes(), yaml.BaseLoader) or {}
            chosen = chosen or content.get("current-context")
            contexts = content.get("contexts")
            for each in contexts if isinstance(contexts, list) else ():
                namespaces.setdefault(each["name"], each["context"].get("namespace") or "default")
        except OSError as error:
            raise GpuyardError(f"Cannot read the kubeconfig {path}: {error.strerror}.") from None
        except (yaml.YAMLError, AttributeError, KeyError, TypeError):
            # The parser's own message would quote a line, which may hold a token.
            raise GpuyardError(f"{path} is not a kubeconfig. `kubectl config view` says what is wrong.") from None
    if not isinstance(chosen, str) or chosen not in namespaces:
        what = f'no context "{chosen}"' if chosen else "no current context"
        choice = ", ".join(namespaces) or "none"
        raise GpuyardError(f"{' and '.join(paths)} has {what}. Give --kube-context. It has: {choice}.")
    namespace = target.namespace or namespaces[chosen]
    return replace(target, kubeconfig=":".join(paths), kube_context=chosen, namespace=namespace)
