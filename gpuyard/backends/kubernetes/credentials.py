"""The official client, logged in as kubectl would be."""

import contextlib
import fcntl
import os
import stat
from pathlib import Path
from typing import Any

import yaml
from ansible_collections.gpuyard.cluster.plugins.module_utils.common import atomic
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.tls import client_context

from gpuyard.core.run import Target


def client_for(target: Target) -> Any:
    try:
        from kubernetes import client, config
    except ImportError:
        raise GpuyardError("Kubernetes needs its client: pip install 'gpuyard[kubernetes]'") from None
    loaders: Any = config
    configuration = client.Configuration()
    try:
        if target.kubeconfig:
            _load(loaders.kube_config, target.kubeconfig, target.kube_context, configuration)
        else:
            loaders.load_incluster_config(configuration)
        made: Any = client.ApiClient(configuration)
        if configuration.verify_ssl:
            made.rest_client.pool_manager.connection_pool_kw["ssl_context"] = client_context(configuration.ssl_ca_cert)
        return made
    except Exception as error:
        # It raises whatever its parsers and plugins do, and their messages may quote a token.
        cause = str(error) if isinstance(error, loaders.ConfigException) else type(error).__name__
        where = f'the context "{target.kube_context}" of {target.kubeconfig}' if target.kubeconfig else "this pod"
        raise GpuyardError(f"Cannot use the credentials of {where}: {cause}") from None


def _load(library: Any, kubeconfig: str, context: str | None, configuration: Any) -> None:
    """An OIDC refresh token may work only once. So its successor is saved, or kubectl would be logged out too."""
    with contextlib.ExitStack() as stack:
        # One client at a time. The lock is on the folder, since the file is replaced. Some file systems have none.
        with contextlib.suppress(OSError):
            stack.callback(os.close, folder := os.open(Path(kubeconfig.split(":")[0]).resolve().parent, os.O_RDONLY))
            fcntl.flock(folder, fcntl.LOCK_EX)
        files = library.KubeConfigMerger(kubeconfig)
        loader = library.KubeConfigLoader(files.config, context, config_base_path=None)
        refresh = loader._refresh_oidc

        def refresh_and_save(provider: Any) -> None:
            path = Path(provider.path).resolve()
            with contextlib.ExitStack() as saving:
                try:
                    # Opened first, so that no token is spent whose successor cannot be kept.
                    file = saving.enter_context(atomic.writing(path, stat.S_IMODE(path.stat().st_mode)))
                except OSError as error:
                    raise library.ConfigException(
                        f"its login has expired, and a new one cannot be saved in {path}: {error.strerror}. "
                        "Log in again, or use a copy that you may write to."
                    ) from None
                refresh(provider)
                file.write(yaml.safe_dump(files.config_files[provider.path], sort_keys=False).encode())

        loader._refresh_oidc = refresh_and_save
        loader.load_and_set(configuration)
