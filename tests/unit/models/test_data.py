import json
import os
import subprocess
from pathlib import Path, PurePosixPath

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.datasets import mirror, s3
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.datasets.names import folder_name
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.datasets.s3_source import access_for
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.datasets.source import (
    Entry,
    Unreachable,
    laid_out,
)
from hypothesis import given
from hypothesis import strategies as st

from gpuyard.core.run import Mount
from gpuyard.formats.models.credentials import Credentials
from gpuyard.formats.models.data import staging
from gpuyard.formats.models.data.sources import read_sources
from tests.support.messages import warn_to, without_warnings
from tests.support.staging import Project, files, isolated


@pytest.fixture
def project(tmp_path, monkeypatch):
    return isolated(tmp_path, monkeypatch)


def read(tmp_path, value, extra=None, warn=pytest.fail):
    warn_to(warn)
    (tmp_path / "data.json").write_text(json.dumps(value, indent=1))
    return read_sources(tmp_path / "data.json", extra or {})


def test_both_shapes_give_the_providers_in_the_fixed_order(tmp_path):
    entries = {"set": {kind: {"path": "x"} for kind in ("aws", "NAS", "minio", "local", "custom")}}
    flat, nested = read(tmp_path, entries), read(tmp_path, {"data_sources": entries, "mirrorlocal": "/m"})

    assert [each.kind for each in flat.providers["set"]] == ["custom", "local", "minio", "nas", "aws"]
    assert (nested.providers, nested.mirror) == (flat.providers, "/m")
    assert read(tmp_path, entries, {"set": {}}).providers == {"set": ()}


def test_all_faults_come_at_once(tmp_path):
    wrong = {"a": {"locl": {}}, "b": {"local": {"mirrorlocal": "/m", "readwrite": "maybe"}}}
    with pytest.raises(GpuyardError) as caught:
        read(tmp_path, wrong | {"c": {"aws": {"path": "https://k:secret@h/b"}}}, warn=lambda _: None)

    for part in ("data.json:2: a: names no known", "b.local.path", "has no mirror", "true or false", "c.aws.path"):
        assert part in str(caught.value)
    assert "secret" not in str(caught.value)


def test_the_corpus_is_read_and_an_entry_without_a_provider_needs_nothing(corpus):
    found = [without_warnings(read_sources)(path, {}) for path in sorted((corpus / "workloads/data").glob("*.json"))]

    staged = without_warnings(staging.stage)(["huggingface"], found[0], Path(), None, Credentials(), None, "/f", False)
    assert staged == staging.Staged(notes=[])
    with pytest.raises(GpuyardError, match="Did you mean 'dummy_data_local'"):
        without_warnings(staging.stage)(["dummy_data_locl"], found[1], Path(), None, Credentials(), None, "/f", False)


@pytest.mark.parametrize(
    ("forced", "own", "top", "wanted"),
    [("/c", "/p", "/t", "/c"), (None, "/p", "/t", "/p"), (None, "", "/t", "/t"), (None, "", "", "/f/data")],
)
def test_a_dry_run_needs_no_target_and_names_the_mirror(tmp_path, forced, own, top, wanted):
    sources = read(tmp_path, {"set": {"aws": {"path": "s3://b/k", "mirrorlocal": own}}, "mirrorlocal": top})
    staged = without_warnings(staging.stage)(["set"], sources, tmp_path, forced, Credentials(), None, "/f", True)

    assert staged.mounts == (Mount(f"{wanted}/set/COPY", "/data_dlm_0", True),)
    assert "comes from aws" in staged.notes[0]


def test_local_data_is_at_its_home_and_at_mad_datahome(project):
    staged = project.stage({"local": {"path": "HOME", "home": "/in/"}})

    assert staged.environment["MAD_DATAHOME"] == "/in_0"
    assert staged.mounts == tuple(Mount(str(project.root / "HOME"), target, True) for target in ("/in_0", "/in"))


def test_a_mounted_nas_is_used_in_place_unless_a_mirror_is_named(project):
    share = project.root / "share"
    share.mkdir()
    with pytest.raises(GpuyardError, match=r"(?s)No provider can give.*the folder is empty"):
        project.stage({"nas": {"path": str(share)}})
    (share / "a").write_text("a")

    assert project.copy({"nas": {"path": str(share)}}) == share
    copy = project.copy({"nas": {"path": str(share / "a"), "mirrorlocal": "kept"}})
    assert copy.is_relative_to(project.root / "kept/set") and files(copy) == {"a": b"a"}


@pytest.mark.parametrize(("script", "code"), [('echo "$1" >> got', 0), ("exit 3", 1)])
def test_a_custom_script_runs_once_in_its_folder_and_its_failure_ends_the_job(project, script, code):
    (project.root / "get it.sh").write_text(script)
    staged = project.stage({"custom": {"path": "get it.sh", "args": "'a b' # comment"}})
    (mount,) = staged.mounts
    text = "\n".join(staged.lines).replace(mount.target, mount.source).replace("/myworkspace", str(project.root))

    done = subprocess.run(["sh", "-c", f"{text}\n{text}"], env=os.environ | {"GPUYARD_OUTPUT": str(project.root)})

    assert done.returncode == code and not mount.read_only
    assert files(mount.source) == ({} if code else {"got": b"a b\n"})


class InMemory(dict):
    def entries(self):
        return [Entry(path, len(content), content.hex()) for path, content in self.items()]

    def fetch(self, work):
        for entry, path in work.files:
            path.write_bytes(self[entry.path])
            work.finish(path)


def test_a_damaged_copy_does_not_serve_and_is_replaced_and_old_copies_go(tmp_path):
    kept, source = mirror.Mirror(tmp_path, lambda _: None), InMemory(a=b"a", b=b"b")
    first = kept.update(source).path
    (first / "a").unlink()
    assert kept.whole() is None
    os.utime(first, (0, 0))

    assert files(kept.update(source).path) == source and not first.exists()
    (tmp_path / "current.json").write_text('{"format": 2}')
    with pytest.raises(GpuyardError, match="from a newer gpuyard"):
        kept.update(source)


@given(st.lists(st.text("ab./\0", max_size=6), max_size=4), st.text())
def test_no_name_leads_out_of_the_mirror(keys, name):
    assert PurePosixPath("/m", folder_name(name)).parent == PurePosixPath("/m") and folder_name(name)[0] != "."
    try:
        paths = laid_out(Entry(key, 1) for key in keys)
    except Unreachable as refusal:
        assert "at the source" in str(refusal)
        return
    assert all(os.path.normpath(f"/m/{path}") == f"/m/{path}" for path in paths)
    assert sum(entry.size == 1 for entry in paths.values()) == len(set(keys))


def test_addresses_of_aws_and_of_other_servers():
    assert s3.address("", "eu-west-1", "b") == (True, "b.s3.eu-west-1.amazonaws.com", "")
    assert s3.address("", "eu-west-1", "b.c") == (True, "s3.eu-west-1.amazonaws.com", "/b.c")
    assert s3.address("store:9000/", "", "b") == (True, "store:9000", "/b")
    with pytest.raises(s3.S3Error, match="without a user or password"):
        s3.address("http://me:pw@store", "", "b")


def test_keys_come_from_one_place_and_those_of_aws_stay_away_from_minio(project):
    (project.root / "HOME/.aws").mkdir()
    (project.root / "HOME/.aws/credentials").write_text("[p]\naws_access_key_id=f\naws_secret_access_key=%s\n")
    sent = {"AWS_ACCESS_KEY_ID": "k", "AWS_SECRET_ACCESS_KEY": "s"}

    assert access_for("aws", {}, sent, {"AWS_SESSION_TOKEN": "t"}) == s3.Access(key="k", secret="s")
    assert access_for("aws", {}, {"AWS_PROFILE": "p"}, {}) == s3.Access(key="f", secret="%s")
    assert access_for("minio", {"minio_endpoint": "e"}, sent, {}) == s3.Access("e")
    with pytest.raises(Unreachable, match="no endpoint is known"):
        access_for("minio", {}, sent, {})


def test_a_checkout_is_planned_without_a_target_and_refuses_a_password_in_its_url(tmp_path):
    project = Project(tmp_path, transport=object())
    assert project.check_out("https://token@host/a/repo.git", dry_run=True).path.startswith(
        f"{project.folder}/checkouts/repo-"
    )
    with pytest.raises(GpuyardError, match="holds a password") as caught:
        project.check_out("https://me:planted@host/repo", dry_run=True)
    assert "planted" not in str(caught.value)
