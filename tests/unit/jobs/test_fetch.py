"""Files on their way to and from the target."""

import io
import os
import tarfile
from pathlib import Path

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from gpuyard.client.client import Client
from gpuyard.core.run import Job, Run, Target
from gpuyard.target import work_folder
from gpuyard.target.extract import extract
from gpuyard.target.transports import Local
from tests.support import stand_in_slurm
from tests.support.messages import logged

DATA = bytes(range(256)) * 100


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(work_folder, "_CHUNK", 9000)


def tar_of(*members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as tar:
        for name, kind, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode = kind, link, 0o4755
            member.size = len(DATA) * member.isfile()
            tar.addfile(member, io.BytesIO(DATA))
    return stream.getvalue()


class RepliesOnly:
    """As Ansible's connections are."""

    execute = Local().execute


@pytest.mark.parametrize("transport", [None, RepliesOnly()], ids=["stream", "parts"])
def test_output_comes_back_and_may_be_fetched_again(tmp_path, monkeypatch, transport):
    stand_in_slurm.install(tmp_path, monkeypatch)
    client, here = Client(transport=transport), tmp_path / "here"
    record = client.submit(Run("r", (Job("a", ("true",)),)), Target(host="login"))
    there = Path(work_folder.output_folder(record, "a"))
    (there / "step 1").mkdir(parents=True)
    (there / "step 1/é\n\udcff").write_bytes(DATA)
    (there / "twin").hardlink_to(there / "step 1/é\n\udcff")
    (there / "latest").symlink_to("step 1")

    for _ in range(2):
        client.fetch(record, "a", here)

    assert (here / "latest/é\n\udcff").read_bytes() == (here / "twin").read_bytes() == DATA
    assert not list(Path(record.work).glob(".fetch*"))
    with pytest.raises(GpuyardError, match=r'no job "\.\./b"'):
        client.fetch(record, "../b", here)


def test_a_target_with_no_room_gives_up_its_output_and_a_broken_connection_is_an_error(tmp_path, monkeypatch):
    stand_in_slurm.install(tmp_path, monkeypatch)
    client, ssh = Client(), tmp_path / "bin/stand-in-ssh"
    record = client.submit(Run("r", (Job("a", ("true",)),)), Target(host="login"))
    Path(work_folder.output_folder(record, "a"), "weights").write_bytes(DATA)

    ssh.write_text('#!/bin/sh\nfor last; do :; done; printf Welcome; ulimit -f 1; exec sh -c "$last"')
    client.fetch(record, "a", tmp_path / "whole")
    ssh.write_text('#!/bin/sh\nfor last; do :; done; sh -c "$last" | head -c 526; echo lost >&2; exit 255')
    with pytest.raises(GpuyardError, match="lost"):
        client.fetch(record, "a", tmp_path / "cut")

    assert (tmp_path / "whole/weights").read_bytes() == DATA


def test_nothing_lands_outside_and_no_link_is_followed(tmp_path):
    here, outside, said = tmp_path / "here", tmp_path / "outside", logged()
    for folder in (here, outside):
        folder.mkdir()
    (outside / "mine").write_text("mine")
    (here / "old-link").symlink_to(outside)
    (here / "replaced").symlink_to(outside / "mine")
    refused = [
        ("../outside/a", tarfile.REGTYPE, ""),
        (f"{outside}/b", tarfile.REGTYPE, ""),
        ("old-link/c", tarfile.REGTYPE, ""),
        ("absolute", tarfile.SYMTYPE, str(outside)),
        ("up", tarfile.SYMTYPE, "../outside"),
        ("by-way-of", tarfile.SYMTYPE, "self/../outside"),
        ("hard", tarfile.LNKTYPE, "../outside/mine"),
        ("null", tarfile.CHRTYPE, ""),
        ("pipe", tarfile.FIFOTYPE, ""),
    ]

    extract([tar_of(("self", tarfile.SYMTYPE, "."), ("replaced", tarfile.REGTYPE, ""), *refused)], here)

    assert os.listdir(outside) == ["mine"] and (outside / "mine").read_text() == "mine"
    assert sorted(os.listdir(here)) == ["old-link", "replaced", "self"] and len(said) == len(refused)
    assert (here / "replaced").read_bytes() == DATA and not (here / "replaced").stat().st_mode & 0o4000


def test_a_stream_that_breaks_off_leaves_no_half_file(tmp_path):
    with pytest.raises(GpuyardError, match="arrived damaged"):
        extract([tar_of(("a", tarfile.REGTYPE, ""))[:20000]], tmp_path)

    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("data", [DATA, b""], ids=["parts", "empty"])
def test_an_upload_arrives_whole(tmp_path, data):
    (tmp_path / "a").write_bytes(data)

    work_folder.upload(Local(), tmp_path / "a", f"{tmp_path}/new $x/b")

    assert {path.name: path.read_bytes() for path in (tmp_path / "new $x").iterdir()} == {"b": data}


def test_an_upload_that_loses_a_part_keeps_the_old_file(tmp_path):
    class Lossy(Local):
        def execute(self, script, stdin=b"", timeout=120, live=False):
            return super().execute(script, stdin[:-1], timeout, live)

    (tmp_path / "a").write_bytes(DATA)
    (tmp_path / "b").write_text("old")

    with pytest.raises(GpuyardError, match="a part was lost"):
        work_folder.upload(Lossy(), tmp_path / "a", f"{tmp_path}/b")

    assert sorted(os.listdir(tmp_path)) == ["a", "b"] and (tmp_path / "b").read_text() == "old"
