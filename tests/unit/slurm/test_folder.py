import os

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.config import load
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.folder import read_folder


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def test_only_the_main_files_and_what_they_include_are_read(tmp_path):
    files = {"slurm.conf": "Include d/a\nInclude missing", "d/a": "Include slurm.conf", "gres.conf": ""}

    assert read_folder(write(tmp_path, {**files, "slurmdbd.conf": "StoragePass=x"})) == files


@pytest.mark.parametrize("home", ["/etc/slurm", "/opt/absent/etc", "{folder}"])
def test_an_absolute_include_is_found_in_a_copied_folder(tmp_path, home):
    write(tmp_path, {"slurm.conf": f"Include {home.format(folder=tmp_path)}/d/nodes", "d/nodes": "NodeName=a"})

    files = read_folder(tmp_path)

    assert set(files) == {"slurm.conf", "d/nodes"}
    assert list(load(files).nodes) == ["a"]


def test_a_file_outside_goes_by_its_absolute_path(tmp_path):
    outside = str(tmp_path / "site/slurm.conf")
    write(tmp_path, {"etc/slurm.conf": f"Include {outside}", outside: "NodeName=a"})

    assert load(read_folder(tmp_path / "etc")).node_lines["a"].file == outside


@pytest.mark.parametrize(("make", "words"), [(os.mkfifo, "pipe"), (os.mkdir, "a folder")])
def test_what_is_no_plain_file_is_refused(tmp_path, make, words):
    make(tmp_path / "gres.conf")

    with pytest.raises(GpuyardError, match=words):
        read_folder(tmp_path)


def test_a_huge_file_is_refused(tmp_path):
    with (tmp_path / "slurm.conf").open("wb") as stream:
        stream.truncate(10**10)

    with pytest.raises(GpuyardError, match="20 MB"):
        read_folder(tmp_path)


def test_a_comment_in_a_windows_code_page_does_no_harm_on_a_host(tmp_path):
    (tmp_path / "slurm.conf").write_bytes(b"# Ren\xe9\r\nClusterName=a\r\n")

    assert read_folder(tmp_path)["slurm.conf"].endswith("\nClusterName=a\n")
