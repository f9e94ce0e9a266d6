import os

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.text import decode, foreign_encoding
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.config import load
from ansible_collections.gpuyard.cluster.plugins.module_utils.slurm.folder import read_folder
from hypothesis import given
from hypothesis import strategies as st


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


@given(
    st.text("aZ=# é\n"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_any_editors_file_gives_the_clean_text(text, encoding, line_end):
    text = f"A={text}"

    assert decode(text.replace("\n", line_end).encode(encoding), "f") == text


def test_a_comment_in_a_windows_code_page_is_read():
    assert decode(b"# Ren\xe9\n", "f") == "# René\n"


@pytest.mark.parametrize(("data", "words"), [(b"A=1\nBB=\0\1\2", "f:2: found a NUL"), (b"\xff\xfeA\0=", "damaged")])
def test_what_is_not_text_is_refused(data, words):
    with pytest.raises(GpuyardError, match=words):
        decode(data, "f")


@pytest.mark.parametrize(("data", "foreign"), [(b"A=1\r\n", False), (b"#\xe9", False), (b"A=1\rB=2", True)])
def test_only_what_slurm_cannot_read_is_foreign(data, foreign):
    assert bool(foreign_encoding(data)) == foreign
