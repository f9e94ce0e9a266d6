"""The role `containers` on a live cluster. What changes the lab does so on its last node only, and puts it back."""

import contextlib
import functools
import hashlib
import http.server
import ipaddress
import struct
import threading

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers.layout import DEFAULT_SCRATCH
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers.plugstack import DROP_IN
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.containers.pyxis import TESTED_COPY

from gpuyard.lab.cluster import USER
from tests.cluster.slurm import eventually

STARTS = {
    "apptainer": "apptainer exec {image}",
    "enroot": "enroot start {image}",
    "pyxis": "--container-image={image}",
}


@pytest.fixture(scope="module")
def node(lab):
    return lab.nodes("slurm_compute")[-1]


@pytest.fixture(scope="module")
def image(slurm, registry, image_uri):
    """Made by hand with the role's tools, so that these tests do not rest on `gpuyard image import`."""
    source, login = image_uri.replace("#", "/"), f"{registry.user}:{registry.password}"
    slurm.sh(
        f"""set -e; rm -rf role-test; mkdir role-test; cd role-test
        skopeo copy --quiet --src-tls-verify=false --src-creds={login} {source} oci:layout:1
        umoci raw unpack --rootless --image layout:1 root
        echo 'exec "$@"' > root/etc/rc; touch root/etc/fstab root/etc/environment root/etc/rc.local
        mksquashfs root image.sqsh -all-root -quiet -no-progress""",
        user=USER,
    )
    yield f"/home/{USER}/role-test/image.sqsh"
    slurm.sh("rm -rf role-test", user=USER)


def on(slurm, node):
    return f"-w {node} -p {slurm.sh(f'sinfo --noheader --Node --nodes={node} --format=%R')}"


def in_container(slurm, runtime, image, options, script="ls /inside-the-image"):
    return slurm.sh(f"srun {options} {STARTS[runtime].format(image=image)} sh -c '{script}'", user=USER)


def test_a_user_starts_an_image_on_two_nodes_with_slurms_variables(slurm, runtime, image):
    output = in_container(slurm, runtime, image, "-N2 --mpi=pmi2", "echo $PMI_RANK $(ls /inside-the-image)")

    assert sorted(output.splitlines()) == ["0 /inside-the-image", "1 /inside-the-image"]


def test_a_node_for_containers_keeps_proc_sys_read_only_and_its_second_proc_for_root(connect, node):
    assert "ro" in connect(node).mount_point("/proc/sys").options
    assert connect(node, USER).run("ls /run/gpuyard-lab/proc").rc != 0


@pytest.mark.slow
def test_check_mode_finds_nothing_to_do(playbook):
    # Another test may have touched a runtime's program, which brings the role back once.
    assert playbook().code == 0

    result = playbook("--check")

    assert (result.code, result.changed) == (0, 0)
    assert "Look for the packages" not in result.output


def test_a_download_without_a_sum_or_an_unfit_scratch_stops_the_run_before_any_change(playbook, node):
    variables = {
        "gpuyard_container_runtimes": ["enroot"],
        "gpuyard_container_packages": {"enroot": ["http://127.0.0.1:9/e.deb"]},
        "gpuyard_container_scratch": "/opt/scratch",
    }

    result = playbook("--limit", node, variables=variables)

    assert (result.code, result.changed) == (2, 0)
    assert "an unchecked download is refused" in result.failure and "/opt/scratch is on overlay" in result.failure


def test_enroots_folders_are_local_private_and_back_after_a_reboot(lab, slurm, require_runtime, image, node):
    require_runtime("enroot")

    lab.restart(node)
    eventually(lambda: lab.run(node, "scontrol show slurmd").ok and slurm.in_service(node))

    assert in_container(slurm, "enroot", image, on(slurm, node)) == "/inside-the-image"
    own = [f"{parent}/user-2000" for parent in ("/run/enroot", f"{DEFAULT_SCRATCH}/enroot/data")]
    assert slurm.sh(f"stat -c %U:%a {' '.join(own)}", node).split() == [f"{USER}:700"] * 2


def test_pyxis_goes_and_comes_under_a_running_job_with_no_restart(lab, slurm, playbook, require_runtime, image, node):
    require_runtime("pyxis")
    job, pids = slurm.start_job(on(slurm, node)), slurm.pids()

    off = playbook("--limit", node, variables={"gpuyard_container_runtimes": [], "gpuyard_confirm": True})
    options = slurm.sh("srun --help", node)
    checked = playbook("--limit", node, "--check")
    absent_after_check = not lab.run(node, f"test -e {DROP_IN}").ok
    back = playbook("--limit", node)

    assert (off.code, checked.code, back.code) == (0, 0, 0) and checked.changed and absent_after_check
    assert "--container-image" not in options and f"pyxis, TCPX's prolog on {node}." in checked.output
    assert in_container(slurm, "pyxis", image, on(slurm, node)) == "/inside-the-image"
    assert slurm.pids() == pids
    job.end()


@pytest.fixture(scope="module")
def foreign_pyxis(slurm, require_runtime, node):
    """The node's own pyxis, marked as made for Slurm 21.08, as /tmp/foreign.so and /tmp/foreign.deb."""
    require_runtime("pyxis")
    version = [int(part) for part in slurm.sh("slurmd -V", node).split()[-1].split(".")]
    old, new = (struct.pack("<4B", *each, 0) for each in (version[::-1], (0, 8, 21)))
    edit = f"d = open('{TESTED_COPY}', 'rb').read(); assert {old!r} in d; "
    edit += f"open('/tmp/foreign.so', 'wb').write(d.replace({old!r}, {new!r}))"
    slurm.sh(f"python3 - << 'END'\n{edit}\nEND", node)
    plugin = slurm.sh("dpkg -L nvslurm-plugin-pyxis | grep 'spank_pyxis.so$'", node)
    slurm.sh(
        f"""set -e; rm -rf /tmp/tree; install -D -m 644 /tmp/foreign.so /tmp/tree{plugin}; mkdir /tmp/tree/DEBIAN
        dpkg -s nvslurm-plugin-pyxis | grep -v ^Status: > /tmp/tree/DEBIAN/control
        dpkg-deb --build /tmp/tree /tmp/foreign.deb""",
        node,
    )
    return plugin


@contextlib.contextmanager
def serving(lab, folder):
    gateway = str(next(iter(ipaddress.ip_network(lab.record.subnet).hosts())))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer((gateway, 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{gateway}:{server.server_port}"
        finally:
            server.shutdown()


def test_a_download_is_checked_and_a_pyxis_for_another_slurm_is_not_used(
    lab, slurm, playbook, foreign_pyxis, image, node, tmp_path
):
    package = bytes.fromhex(slurm.sh("od -An -v -tx1 /tmp/foreign.deb", node))
    (tmp_path / "p.deb").write_bytes(package)

    with serving(lab, tmp_path) as url:
        wrong_sum, wrong_slurm = (
            playbook(
                *("--limit", node),
                variables={
                    "gpuyard_container_packages": {"pyxis": [f"{url}/p.deb"]},
                    "gpuyard_container_checksums": {"p.deb": hashlib.sha256(content).hexdigest()},
                },
            )
            for content in (b"another file", package)
        )
    slurm.sh("systemctl restart slurmd", node)
    meanwhile = in_container(slurm, "pyxis", image, on(slurm, node))

    assert wrong_sum.code and "did not match" in wrong_sum.output
    assert wrong_slurm.code and "made for Slurm 21.08. The earlier pyxis stays in use" in wrong_slurm.failure
    assert meanwhile == "/inside-the-image"
    assert playbook("--limit", node).code == 0
    assert lab.run(node, f"cmp {foreign_pyxis} {TESTED_COPY}").ok


def test_a_node_is_drained_when_an_upgrade_has_left_pyxis_behind(lab, slurm, playbook, foreign_pyxis, image, node):
    slurm.sh(f"cp {foreign_pyxis} /tmp/own.so", node)
    slurm.sh(f"install -m 644 /tmp/foreign.so {foreign_pyxis}; install -m 644 /tmp/foreign.so {TESTED_COPY}", node)
    try:
        assert not lab.run(node, "srun --help").ok

        slurm.sh("systemctl restart slurmd", node)

        assert slurm.node(node).startswith("drained|gpuyard health: pyxis is not loaded")
        assert "made for Slurm 21.08" in slurm.sh("journalctl -u slurmd --lines=50", node)
        assert "It is not enabled" in playbook("--limit", node).failure
    finally:
        slurm.sh(f"install -m 644 /tmp/own.so {foreign_pyxis}", node)
    assert playbook("--limit", node).code == 0
    assert in_container(slurm, "pyxis", image, on(slurm, node)) == "/inside-the-image"
