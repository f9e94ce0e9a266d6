"""Containers with no network, in which the real apt or dnf installs stand-in packages from a server on loopback."""

import contextlib
import json
import os
import shlex
import textwrap
from pathlib import Path

from ansible_collections.gpuyard.cluster.plugins.module_utils.common.process import run

from tests.support.engine import docker

PLUGINS = Path(__file__).parents[2] / "plugins"
MIRROR = "http://127.0.0.1:8000"

_CALL = """
import json, sys
from plugins.module_utils.common.errors import GpuyardError
from plugins.module_utils.cluster.host import packages, survey
from plugins.module_utils.cluster.packages.needs import Wanted
step, given, family = sys.argv[1], json.loads(packages.request(*json.loads(sys.argv[2]))), survey.software.system()[0]
try:
    if step == "inspect":
        print(json.dumps(vars(packages.with_packages(survey.take_survey([]), given))))
    else:
        print(json.dumps(packages.install(Wanted(family, baking=step == "bake", **given), None, False)))
except GpuyardError as error:
    print(json.dumps({"error": str(error)}))
"""

_INSTALL_RUNTIME = """
import os, shutil, sys
from plugins.module_utils.cluster.containers import packages, sources
from plugins.module_utils.common.errors import GpuyardError
source = sources.Source(sys.argv[1], packages.files.sha256_of(sys.argv[1]))
os.makedirs(packages.STAGING)
shutil.copy(sys.argv[1], packages.staged_path(source))
try:
    packages.install([source], ["lshw", "not-offered"], packages.this_system().family)
except GpuyardError as error:
    print(error)
"""

# Port 8001 drops every connection, since its queue is full. It has an address of its own, since apt asks one address
# for one thing at a time. Port 8002 accepts and says nothing, and so does the name server. Nothing listens on 8003.
# The mirror never answers "not modified": HTTP's dates have whole seconds, and a test changes it faster than that.
_SERVERS = """
import functools, http.server, os, socket
full, silent = socket.create_server(("127.0.0.2", 8001), backlog=0), socket.create_server(("127.0.0.1", 8002))
filler = socket.create_connection(("127.0.0.2", 8001))
names = socket.socket(type=socket.SOCK_DGRAM)
names.bind(("127.0.0.1", 53))
class Mirror(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        del self.headers["If-Modified-Since"]
        return super().send_head()
handler = functools.partial(Mirror, directory="/repo")
http.server.HTTPServer.server_bind = http.server.socketserver.TCPServer.server_bind
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), handler)
if not os.fork():
    server.serve_forever()
"""
DEAD = {
    "refused": "http://127.0.0.1:8003",
    "dropped": "http://127.0.0.2:8001",
    "silent": "http://127.0.0.1:8002",
    "no-dns": "http://mirror.test",
}


class Host:
    def __init__(self, name):
        self.name = name

    def run(self, _node, command):
        return run(["docker", "exec", self.name, "bash", "-ec", command], 600)

    def sh(self, command):
        done = self.run(None, command)
        assert done.ok, done.stdout + done.stderr
        return done.stdout.strip()

    def write(self, path, text, mode="644"):
        self.sh(f"printf %s {shlex.quote(textwrap.dedent(text))} | install -D -m {mode} /dev/stdin {path}")

    def python(self, code, *arguments):
        return self.sh(shlex.join(["env", "PYTHONPATH=/collection", "python3", "-c", code, *arguments]))

    def call(self, step, groups, named=None, features=()):
        """`step` is "inspect", "install" or "bake"."""
        on = features if isinstance(features, dict) else {name: {} for name in features}
        return json.loads(self.python(_CALL, step, json.dumps([groups, named or {}, on])))

    def install_runtime(self, path):
        """Install a file as the role `containers` does, and return the error, if any."""
        return self.python(_INSTALL_RUNTIME, path)

    def refusal(self, *request, **more):
        """Return the preflight's fault, having seen that the installation is refused alike and nothing changes."""
        state = "find /var/lib/dpkg/status /var/lib/apt/lists -type f ! -name lock | sort | xargs md5sum"
        before = self.packages(), self.sh(state)
        (fault,) = self.call("inspect", *request, **more)["faults"]
        assert self.sh(state) == before[1]
        assert self.call("install", *request, **more) == {"error": fault}
        assert self.packages() == before[0]
        return fault

    def packages(self):
        debs = "dpkg-query -W -f='${db:Status-Status} ${Package} ${Version}\\n'"
        rpms = "rpm -qa --qf 'installed %{NAME} %{VERSION}-%{RELEASE}\\n'"
        lines = self.sh(f"if [ -x /usr/bin/rpm ]; then {rpms}; else {debs}; fi").splitlines()
        return {words[1]: words[2] for words in map(str.split, lines) if words[0] == "installed"}


@contextlib.contextmanager
def host_of(image):
    host = Host(f"gpuyard-test-packages-{os.urandom(4).hex()}")
    options = ["--detach", "--network=none", f"--name={host.name}", f"--volume={PLUGINS}:/plugins:ro"]
    docker("run", *options, image, "sleep", "infinity")
    try:
        resolver = "printf 'nameserver 127.0.0.1\\noptions timeout:30\\n' > /etc/resolv.conf"
        # dnf looks up its own host as it starts. The copy can keep its compiled files.
        own = "echo 127.0.1.1 $HOSTNAME >> /etc/hosts; mkdir -p /collection/plugins"
        copy = "cp -r /plugins/module_utils /collection/plugins"
        host.sh(f"{resolver}; {own}; {copy}; python3 -c {shlex.quote(_SERVERS)} >/dev/null 2>&1")
        yield host
    finally:
        docker("rm", "--force", host.name)


@contextlib.contextmanager
def image_from(base, prepare, network="none"):
    """Give the name of an image that is `base` after `prepare(host)`."""
    host = Host(f"gpuyard-test-packages-{os.urandom(4).hex()}")
    docker("run", "--detach", f"--network={network}", f"--name={host.name}", base, "sleep", "infinity")
    try:
        prepare(host)
        docker("commit", host.name, host.name)
    finally:
        docker("rm", "--force", host.name)
    try:
        yield host.name
    finally:
        docker("rmi", host.name)


def stand_in_files(version, paths):
    """Shell text that makes the files below $root. Each is a program that answers -V as Slurm's do."""
    number = version.partition("-")[0]
    units = [f"/usr/lib/systemd/system/{Path(path).name.replace('munged', 'munge')}.service" for path in paths]
    program = shlex.quote(f"#!/bin/sh\necho slurm {number}\n")
    return "".join(f"printf %s {program} | install -D /dev/stdin $root{path}\n" for path in (*paths, *units))


def deb(name, version, *paths, postinst="", **fields):
    """Shell text that builds a package into /repo."""
    control = {"Package": name, "Version": version, "Architecture": "all", "Maintainer": "T <root@localhost>", **fields}
    text = "".join(f"{key}: {value}\n" for key, value in {**control, "Description": "stand-in"}.items())
    script = shlex.quote(f"#!/bin/sh\n{postinst}\n")
    return f"""
root=$(mktemp -d); chmod 755 $root; mkdir -p $root/DEBIAN /repo; file={name}_{version}.deb
printf %s {shlex.quote(text)} > $root/DEBIAN/control
printf %s {script} | install /dev/stdin $root/DEBIAN/postinst
{stand_in_files(version, paths)}
dpkg-deb -Znone --build $root /repo/$file >/dev/null
printf '%sFilename: ./%s\\nSize: %s\\nSHA256: %s\\n\\n' {shlex.quote(text)} $file $(stat -c %s /repo/$file) \
    $(sha256sum /repo/$file | cut -c-64) >> /repo/Packages
printf 'Date: %s\\nSHA256:\\n %s %s Packages\\n' "$(date -Ru)" $(sha256sum /repo/Packages | cut -c-64) \
    $(stat -c %s /repo/Packages) > /repo/Release
"""


def rpm(name, version, *paths, folder="/repo", **fields):
    """Shell text that builds a package into a folder, which `createrepo_c` then makes a repository."""
    number, _, release = version.partition("-")
    tags = {"Name": name, "Version": number, "Release": release, "Summary": "stand-in", "License": "none", **fields}
    head = "".join(f"{key}: {value}\n" for key, value in {**tags, "BuildArch": "noarch", "AutoReq": "no"}.items())
    install = f"root=%{{buildroot}}\n{stand_in_files(version, paths).replace('%s', '%%s')}"
    listed = "".join(f"{path}\n" for path in paths) + "/usr/lib/systemd/system/*\n" * bool(paths)
    spec = f"{head}%description\nstand-in\n%install\n{install}%files\n{listed}"
    options = f"--define '_rpmdir {folder}' --define '__os_install_post %{{nil}}'"
    return f"printf %s {shlex.quote(spec)} > /tmp/spec; rpmbuild --quiet -bb {options} /tmp/spec\n"
