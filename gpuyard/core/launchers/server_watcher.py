"""Reports a task's server once it answers, and ends with the task. Runs in the user's Python (3.8 or newer)."""

from __future__ import annotations

import contextlib
import http.client
import ipaddress
import os
import re
import socket
import struct
import sys
import threading
import time


def read(path: str) -> str:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""


def status(pid: str) -> list[str]:
    """The state and the parent."""
    return read(f"/proc/{pid}/stat").rpartition(")")[2].split()[:2] or ["X", "0"]


def own_processes(task: str) -> set[str]:
    parents = {pid: status(pid)[1] for pid in os.listdir("/proc") if pid.isdigit()}
    # The variable finds a server that has left its parent, and descent one that has written its title over it.
    mark = "GPUYARD_SERVER=" + os.environ["GPUYARD_SERVER"]
    own = {task} | {pid for pid in parents if mark in read(f"/proc/{pid}/environ").split("\0")}
    while more := {pid for pid, parent in parents.items() if parent in own} - own:
        own |= more
    return own - {str(os.getpid())}


def sockets(pid: str) -> set[str]:
    found = set()
    with contextlib.suppress(OSError):
        for name in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(OSError):
                found.add(os.readlink(f"/proc/{pid}/fd/{name}"))
    return found


def listeners(port: int) -> dict[str, str]:
    """The address of each socket."""
    found = {}
    for row in map(str.split, (read("/proc/net/tcp") + read("/proc/net/tcp6")).splitlines()):
        if row[3] == "0A" and row[1].endswith(f":{port:04X}"):
            packed = b"".join(struct.pack("=I", int(word, 16)) for word in re.findall(".{8}", row[1][:-5]))
            found[f"socket:[{row[9]}]"] = str(ipaddress.ip_address(packed))
    return found


def answers(address: str, port: int, tls: bool) -> bool:
    # http.client knows no proxies.
    connection = http.client.HTTPConnection(address, port, timeout=30)
    if tls:
        import ssl

        # The socket is known to be this task's own, and its certificate is for another name.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        connection = http.client.HTTPSConnection(address, port, timeout=30, context=context)
    with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(connection):
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def node_address() -> str:
    head = os.environ["GPUYARD_HEAD"] if os.environ["GPUYARD_NODE_RANK"] == "0" else ""
    local = head in ("localhost", "::1") or head.startswith("127.")
    return os.environ.get("GPUYARD_ADDRESS") or ("" if local else head) or socket.gethostname()


def endpoint(task: str, usual_port: int) -> str | None:
    own = own_processes(task)
    commands = "\0".join(read(f"/proc/{pid}/cmdline") for pid in own)
    held = {each for pid in own for each in sockets(pid)}
    tls = bool(re.search("\0--ssl[-_]certfile", commands))
    # A model's script chooses the port itself.
    for port in (usual_port, *map(int, re.findall("\0--port[=\0]([0-9]{1,5})\0", commands))):
        bound = listeners(port)
        # All of them: with SO_REUSEPORT another job's server may share the port, and be the one that answers.
        if bound and held.issuperset(bound):
            address = min(bound.values())
            loopback = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address)
            if answers(loopback or address, port, tls):
                host = node_address() if loopback else address
                return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
    return None


def report(task: str, port: int, path: str) -> None:
    while not (url := endpoint(task, port)):
        time.sleep(1)
    print(f"gpuyard: serving at {url}", flush=True)
    if os.environ["GPUYARD_NODE_RANK"] == "0":
        new = f"{path}-{os.environ['GPUYARD_SERVER']}"
        with open(new, "w") as file:
            print(url, file=file)
        os.replace(new, path)


def main(task: str, port: str, path: str) -> None:
    reporter = threading.Thread(target=report, args=(task, int(port), path), daemon=True)
    reporter.start()
    while reporter.is_alive() and status(task)[0] not in "ZX":
        reporter.join(0.1)
    os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
