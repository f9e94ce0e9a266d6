"""A real etcd, kube-apiserver, scheduler and controller manager on loopback. `scripts/set-up kubernetes` gets them."""

import base64
import contextlib
import json
import os
import secrets
import shutil
import subprocess

import requests

from tests.support.kube_api import Api, Refused
from tests.support.minio import free_port, installed, wait_for

# No node sends heartbeats, so the node lifecycle controller would evict every pod.
_CONTROLLERS = "*,-node-lifecycle-controller"


def program(name):
    return installed(name, "kubernetes", need="kubernetes")


def write_kubeconfig(path, cluster, token, namespace="default"):
    content = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
    }
    path.touch(0o600)
    path.write_text(json.dumps(content))
    return path


@contextlib.contextmanager
def running_control_plane(folder):
    """Give the administrator's Api. `folder` gets `kubeconfig`, `tls.crt`, `tls.key` and a log for each server."""
    port, token = free_port(), secrets.token_hex(16)
    store, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    _make_keys(folder)
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    authority = base64.b64encode((folder / "tls.crt").read_bytes()).decode()
    address = {"server": f"https://127.0.0.1:{port}", "certificate-authority-data": authority}
    api = Api(write_kubeconfig(folder / "kubeconfig", address, token))
    with contextlib.ExitStack() as stack:
        servers = {}

        def start(name, flags):
            # So that not even a test run that is killed leaves servers behind.
            tied = ["setpriv", "--pdeathsig", "KILL"] if shutil.which("setpriv") else []
            log = stack.enter_context((folder / f"{name}.log").open("w"))
            command = [*tied, program(name), *flags.split()]
            environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
            servers[name] = stack.enter_context(
                subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log, start_new_session=True)
            )
            stack.callback(servers[name].kill)

        def answers(path):
            for name, server in servers.items():
                assert server.poll() is None, f"{name} ended:\n{(folder / f'{name}.log').read_text()[-3000:]}"
            with contextlib.suppress(Refused, requests.ConnectionError):
                return api.call("GET", path).ok

        start(
            "etcd",
            f"""--data-dir=etcd --listen-client-urls={store} --advertise-client-urls={store} --listen-peer-urls={peer}
            --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}
            --heartbeat-interval=20 --election-timeout=200""",
        )
        start(
            "kube-apiserver",
            f"""--etcd-servers={store} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={port}
            --endpoint-reconciler-type=none --tls-cert-file=tls.crt --tls-private-key-file=tls.key
            --token-auth-file=tokens.csv --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/16
            --service-account-key-file=tls.key --service-account-signing-key-file=tls.key
            --service-account-issuer={address["server"]} --kubelet-preferred-address-types=InternalIP
            --kubelet-certificate-authority=tls.crt --kubelet-client-certificate=tls.crt
            --kubelet-client-key=tls.key --enable-admission-plugins=ExtendedResourceToleration""",
        )
        wait_for(lambda: answers("readyz"), 120)
        common = "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false --kube-api-qps=200 --kube-api-burst=400"
        start("kube-scheduler", common)
        start(
            "kube-controller-manager",
            f"""{common} --controllers={_CONTROLLERS} --service-account-private-key-file=tls.key
            --root-ca-file=tls.crt --flex-volume-plugin-dir=flex""",
        )
        wait_for(lambda: answers(api.path("serviceaccounts", "default", "default")), 120)
        yield api


def _make_keys(folder):
    """One self-signed certificate serves the API server, its tokens and the kubelet."""
    request = """openssl req -x509 -newkey rsa:2048 -nodes -days 365 -keyout tls.key -out tls.crt
        -subj /CN=gpuyard-test -addext subjectAltName=IP:127.0.0.1"""
    subprocess.run(request.split(), cwd=folder, check=True, capture_output=True)
