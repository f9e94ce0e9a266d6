import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images import workspace
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.importer import import_image
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.lock import hidden_name
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.methods import COMPRESSIONS

from tests.images.helpers import GPUYARD, eventually, gpuyard, litter, read
from tests.support.registry import ARCHITECTURE, add_blob, entry, make_image, running_registry, tag_as_latest

OTHER = "ppc64le" if ARCHITECTURE == "arm64" else "arm64"


def test_the_command_gives_enroots_name_and_a_second_run_only_asks_for_the_digest(plain, registry, place):
    first = gpuyard(plain, "--format", "json", cwd=place / "out")
    path = place / "out/team+plain+1.sqsh"
    made, seen = path.stat(), len(registry.log.read_text())
    second = gpuyard(plain.removeprefix("docker://").replace("#", "/"), "-o", place / "out")

    inspect = ["skopeo", "inspect", "--tls-verify=false", f"--authfile={registry.auth_file}", plain.replace("#", "/")]
    requests = registry.log.read_text()[seen:]
    digest = json.loads(subprocess.check_output(inspect))["Digest"]
    assert json.loads(first.stdout) == {"path": str(path), "digest": digest, "changed": True, "method": "skopeo"}
    assert "Downloading" in first.stderr
    assert (second.stdout, second.stderr) == (f"{path}\n", f"Up to date: {digest}\n")
    assert (path.stat().st_ino, path.stat().st_mtime_ns) == (made.st_ino, made.st_mtime_ns)
    assert '"GET ' not in requests
    assert litter(place) == []


def test_a_moved_tag_is_imported_again_and_the_old_digest_still_works(push, output):
    uri = push([entry("version", "1")], name="moving:1")
    old = import_image(uri, output)
    output.chmod(0o604)
    push([entry("version", "2")], name="moving:1")

    assert import_image(uri, output, check_mode=True).changed
    assert not import_image(f"{uri}@{old.digest}", output).changed
    assert import_image(uri, output).digest != old.digest
    assert read(output, "version") == "2"
    assert output.stat().st_mode & 0o777 == 0o604
    assert import_image(f"{uri}@{old.digest}", output).changed
    assert read(output, "version") == "1"


def test_a_tag_that_moves_during_the_import_does_not_change_it(push, output):
    uri = push([entry("version", "1")], name="racing:1")

    def move(line):
        if line.startswith("Downloading the layers") and ":" not in line:
            push([entry("version", "2")], name="racing:1")

    import_image(uri, output, progress=move)

    assert read(output, "version") == "1"
    assert import_image(uri, output).changed


def test_each_slow_step_says_how_far_it_is(plain, output, before, tmp_path, monkeypatch):
    monkeypatch.setattr(workspace, "_REPORT_EVERY", 0.05)
    expected = {"skopeo": r"Downloading the layers: 1\.\d+ MiB written", "umoci": "Unpacking: layer 1 of 1"}
    for tool in expected:
        # Each tool lingers after its work, until that has been reported.
        wait = f"for _ in $(seq 200); do [ -e {tmp_path}/{tool} ] && exit; sleep 0.05; done; exit 1"
        before(tool, f'{shutil.which(tool)} "$@"; {wait}')

    def listen(line):
        for tool, pattern in expected.items():
            if re.match(pattern, line):
                (tmp_path / tool).touch()

    import_image(plain, output, progress=listen)

    assert all((tmp_path / tool).exists() for tool in expected)


def test_a_truncated_file_is_made_again(plain, output):
    import_image(plain, output)
    size, said = output.stat().st_size, []
    os.truncate(output, size // 2)

    assert import_image(plain, output, progress=said.append).changed
    assert output.stat().st_size == size
    assert any("cut short" in line for line in said)


def test_someone_elses_file_is_replaced_only_by_force(plain, output, place):
    subprocess.run(["mksquashfs", place / "home", output], check=True, capture_output=True)
    theirs = output.read_bytes()

    for arguments in ([], ["--dry-run"]):
        refused = gpuyard(plain, "-o", output, *arguments)
        assert (refused.returncode, "--force" in refused.stderr, output.read_bytes()) == (1, True, theirs)
    assert gpuyard(plain, "-o", output, "--force").returncode == 0
    assert "exec" in read(output, "etc/rc")


def test_check_mode_and_a_dry_run_write_nothing(plain, registry, place):
    output = place / "out/new/image.sqsh"
    seen = registry.log.read_text()
    plan = json.loads(gpuyard(plain, "-o", output, "--dry-run", "--format", "JSON").stdout)

    assert (plan["path"], plan["action"], registry.log.read_text()) == (str(output), "import", seen)
    assert import_image(plain, output, check_mode=True).changed
    assert litter(place) == []


def test_each_compression_is_readable_and_only_a_chosen_one_replaces_another(plain, output):
    for compression in COMPRESSIONS:
        assert import_image(plain, output, compression=compression).changed
        superblock = subprocess.check_output(["unsquashfs", "-s", output], text=True)
        assert ("Data is uncompressed" if compression == "none" else f"Compression {compression}") in superblock
        assert read(output, "etc/group") == "root:x:0:\n"
    assert not import_image(plain, output).changed


@pytest.mark.parametrize("options", [["--format=oci"], ["--dest-compress-format=zstd", "--dest-compress"]])
def test_oci_manifests_and_zstd_layers(push, output, options):
    import_image(push([entry("how", options[0])], options=options), output)

    assert read(output, "how") == options[0]


def test_the_right_platform_is_taken_from_an_index(registry, tmp_path, output):
    layout, entries = tmp_path / "layout", []
    for architecture in (OTHER, ARCHITECTURE):
        make_image(layout, [[entry("for", architecture)]], architecture=architecture)
        found = json.loads((layout / "index.json").read_text())["manifests"][0]
        entries.append({**found, "annotations": {}, "platform": {"os": "linux", "architecture": architecture}})
    index = {"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": entries}
    tag_as_latest(layout, add_blob(layout, "index.v1+json", json.dumps(index).encode()))

    for uri in (registry.push(layout, "many:1", "--all"), f"oci:{layout}"):
        for architecture in (None, OTHER):
            assert import_image(uri, output, architecture=architecture).changed
            assert read(output, "for") == (architecture or ARCHITECTURE)


def test_an_image_for_other_machines_or_a_wrong_tag_is_refused(push, plain, output):
    with pytest.raises(GpuyardError, match=f"built for {OTHER}.*--arch {OTHER}"):
        import_image(push(architecture=OTHER), output)
    with pytest.raises(GpuyardError, match="no such image"):
        import_image(plain + "0", output)


def test_a_public_registry_with_a_sites_own_certificate(tmp_path, place, output, monkeypatch):
    key, certificate = tmp_path / "key", tmp_path / "ca.crt"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    request += ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    for name in ("USER", "PASSWORD", "PLAIN_HTTP"):
        monkeypatch.delenv(f"GPUYARD_REGISTRY_{name}")
    tls = {"certificate": str(certificate), "key": str(key)}

    with running_registry(tmp_path, auth=None, http={"tls": tls}) as public:
        uri = public.push(make_image(tmp_path / "layout"), "open:1")
        with pytest.raises(GpuyardError, match=f"certs.d/{public.address}/ca.crt"):
            import_image(uri, output)
        trusted = place / "home/.config/containers/certs.d" / public.address
        trusted.mkdir(parents=True)
        shutil.copy(certificate, trusted)
        assert import_image(uri, output).changed


def test_too_little_space_is_found_before_any_download(plain, output, place, before, monkeypatch):
    before("skopeo", f"touch {place}/out/downloaded")
    usage = shutil.disk_usage(place)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: usage._replace(free=10**6))

    with pytest.raises(GpuyardError, match=f"{place}/out has 976.6 KiB free"):
        import_image(plain, output)
    assert litter(place) == []


def test_a_tool_that_fails_leaves_the_old_file(plain, output, place, before):
    import_image(plain, output)
    old = output.read_bytes()
    before("mksquashfs", 'echo half > "$2"; echo "No space left on device"; exit 1')

    with pytest.raises(GpuyardError, match=r"mksquashfs failed: No space left on device\nCheck the space"):
        import_image(plain, output, force=True)
    assert (output.read_bytes(), litter(place)) == (old, [])


def test_an_enroot_that_fails_gives_way_to_skopeo(plain, output, before, monkeypatch):
    before("enroot", "echo 'Command not found: parallel'; exit 1")
    monkeypatch.setattr(os, "getxattr", lambda path, name: b"capabilities")
    said = []

    assert import_image(plain, output, method="auto", progress=said.append).method == "skopeo"
    assert "Warning: Using skopeo instead. enroot failed: Command not found: parallel" in said
    with pytest.raises(GpuyardError, match="enroot failed"):
        import_image(plain, output, method="enroot", force=True)


def test_missing_tools_are_named_but_not_needed_for_an_unchanged_file(plain, output, place, monkeypatch):
    import_image(plain, output)
    monkeypatch.setenv("PATH", str(place / "home"))

    assert not import_image(plain, output).changed
    with pytest.raises(GpuyardError, match=r"enroot is not installed.*install: skopeo umoci squashfs-tools"):
        import_image(plain, output, method="auto", force=True)


def start(uri, output, log):
    with log.open("w") as errors:
        command = [GPUYARD, "image", "import", uri, "-o", output, "--format", "json"]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors)


def test_one_of_many_importers_does_the_work(plain, output, place, before, tmp_path):
    before("mksquashfs", f"echo ran >> {tmp_path}/runs; until [ -e {tmp_path}/go ]; do sleep 0.05; done")
    logs = [tmp_path / f"{number}.log" for number in range(5)]
    importers = [start(plain, output, log) for log in logs]
    try:
        eventually(lambda: sum("Waiting for" in log.read_text() for log in logs) == 4)
        assert not output.exists()
    finally:
        (tmp_path / "go").touch()

    assert sorted(json.loads(one.communicate()[0])["changed"] for one in importers) == [False] * 4 + [True]
    assert ((tmp_path / "runs").read_text(), litter(place)) == ("ran\n", [])


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_killed_importer_leaves_no_tool_lock_or_litter(plain, output, place, before, tmp_path, how):
    before("mksquashfs", f'echo half > "$2"; echo $$ > {tmp_path}/new; mv {tmp_path}/new {tmp_path}/pid; exec sleep 99')
    # A suite that runs in the background would otherwise pass on an ignored SIGINT.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    importer = start(plain, output, tmp_path / "log")
    signal.signal(signal.SIGINT, previous)
    eventually((tmp_path / "pid").exists)
    importer.send_signal(how)
    importer.communicate()

    eventually(lambda: litter(place) == [])
    state = subprocess.run(["cat", Path("/proc", (tmp_path / "pid").read_text().strip(), "stat")], capture_output=True)
    assert state.returncode != 0 or b") Z " in state.stdout
    assert not output.exists()
    assert "Traceback" not in (tmp_path / "log").read_text()


def test_what_a_power_cut_left_is_swept_up(plain, output, place):
    for path in (
        output.with_name(f"{hidden_name(output)}.lock"),
        output.with_name(f"{hidden_name(output)}.0123.partial") / "image.sqsh",
        place / "temp/gpuyard-import-0123/in-use",
    ):
        path.parent.mkdir(exist_ok=True)
        path.write_text("left")

    assert import_image(plain, output).changed
    assert litter(place) == []


def test_an_import_leaves_anothers_temporary_folder_alone(plain, output, place):
    def import_another(line):
        if line == "Unpacking":
            import_image(plain, place / "out/another.sqsh")

    import_image(plain, output, progress=import_another)

    assert read(output, "etc/rc") == read(place / "out/another.sqsh", "etc/rc")
