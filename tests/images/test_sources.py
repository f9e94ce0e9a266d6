"""Archives, and a Docker engine."""

import gzip
import os
import shutil
import subprocess
import tarfile
import uuid

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.images.importer import import_image

from tests.images.helpers import gpuyard, litter, read
from tests.support.registry import entry, make_image, require_programs


@pytest.fixture
def save(tmp_path):
    def save(kind, text, name="tool:1"):
        layout = make_image(tmp_path / f"layout-{text}", [[entry("text", text)]] * 2, {"Env": [f"TEXT={text}"]})
        archive = tmp_path / f"{text}.tar"
        subprocess.run(["skopeo", "copy", "-q", f"oci:{layout}:latest", f"{kind}:{archive}:{name}"], check=True)
        return archive

    return save


@pytest.mark.parametrize("kind", ["docker-archive", "oci-archive"])
@pytest.mark.parametrize("suffix", [".tar", ".tgz"])
def test_an_archive_is_known_by_its_content(save, tmp_path, place, kind, suffix):
    archive = tmp_path / f"my tool:1{suffix}"
    pack = gzip.compress if suffix == ".tgz" else bytes
    archive.write_bytes(pack(save(kind, "one").read_bytes()))

    first = import_image(str(archive), place / "out")
    assert (first.path.name, read(first.path, "etc/environment")) == ("my tool+1.sqsh", "TEXT=one\n")
    assert not import_image(f"{kind}:{archive}", first.path).changed
    os.utime(archive, (0, 0))
    assert not import_image(str(archive), first.path).changed
    archive.write_bytes(pack(save(kind, "two").read_bytes()))
    assert import_image(str(archive), first.path).changed
    assert (read(first.path, "text"), litter(place)) == ("two", [])


def test_a_folder_with_two_images_needs_a_choice(tmp_path, output):
    for name in ("a", "b"):
        layout = make_image(tmp_path / name, [[entry("text", name)]])
        subprocess.run(["skopeo", "copy", "-q", f"oci:{layout}:latest", f"oci:{tmp_path}/both:{name}"], check=True)

    with pytest.raises(GpuyardError, match=r"2 images. Choose one \(a, b\)"):
        import_image(f"oci:{tmp_path}/both", output)
    import_image(f"oci:{tmp_path}/both:b", output)
    assert read(output, "text") == "b"


def test_zstd_layers_in_an_archive(tmp_path, output):
    layout = make_image(tmp_path / "layout", [[entry("text", "zstd")]])
    places = [f"oci:{layout}:latest", f"oci-archive:{tmp_path}/zstd.tar"]
    subprocess.run(["skopeo", "copy", "-q", "--dest-compress-format=zstd", *places], check=True)
    assert b"tar+zstd" in (tmp_path / "zstd.tar").read_bytes()

    import_image(f"{tmp_path}/zstd.tar", output)

    assert read(output, "text") == "zstd"


def test_a_bad_archive_gets_a_clear_error(save, tmp_path, output, place):
    whole = save("docker-archive", "one").read_bytes()
    (tmp_path / "cut.tar").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "cut.tgz").write_bytes(gzip.compress(whole)[:5000])
    (tmp_path / "changed.tar").write_bytes(whole.replace(b"root:x:0:0", b"toor:x:0:0"))
    with pytest.raises(GpuyardError, match="mismatch"):
        import_image(str(tmp_path / "changed.tar"), output)
    (tmp_path / "empty.tar").touch()
    with tarfile.open(tmp_path / "exported.tar", "w") as tar:
        tar.add(__file__)
    problems = {
        "cut.tar": "cut short",
        "cut.tgz": "cut short",
        "empty.tar": "not a tar file",
        "exported.tar": "docker save",
        "absent.tar": "does not exist",
    }

    for name, problem in problems.items():
        with pytest.raises(GpuyardError, match=f"{name} .*{problem}"):
            import_image(str(tmp_path / name), output)
    with pytest.raises(GpuyardError, match="both the archive and the output"):
        import_image(str(tmp_path / "one.tar"), tmp_path / "one.tar", force=True)
    assert litter(place) == []


def test_an_image_from_the_docker_engine(save, place):
    require_programs(["docker"])
    if subprocess.run([shutil.which("docker"), "version"], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("no Docker engine: run scripts/set-up lab")
    name = f"gpuyard-test-{uuid.uuid4().hex[:8]}"
    subprocess.run(["docker", "load", "-qi", save("docker-archive", name, f"{name}:1")], check=True)
    try:
        first = import_image(f"dockerd://{name}:1", place / "out")
        second = import_image(f"dockerd://{name}:1", place / "out")
    finally:
        subprocess.run(["docker", "rmi", f"{name}:1"], check=True)

    assert (first.path.name, first.changed, second.changed) == (f"{name}+1.sqsh", True, False)
    assert read(first.path, "etc/environment") == f"TEXT={name}\n"
    assert "docker images" in gpuyard(f"dockerd://{name}:1", "-o", place / "out").stderr
