"""Whenever a VM vanishes, the bucket holds files that a run can be resumed from."""

import io
import zipfile

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.programs.gce_worker import cloud, mirror, plan

KEPT = plan.prefix("run") + "results/job/"
GOOD = b"1" * 1000


class Output:
    def __init__(self, project, path):
        self.project, self.path = project, path
        self.folder = mirror.Folder(cloud.Bucket("results"), path, "results", [["run", "job"]])

    def scan(self, times=2):
        for _ in range(times):
            self.folder.upload()
        return self.stored()

    def stored(self):
        return {name.removeprefix(KEPT): content for name, content in self.project.objects.items()}

    def good(self, name, content=GOOD):
        (self.path / name).write_bytes(content)
        assert self.scan()[name] == content
        return self.path / name


@pytest.fixture
def output(project, tmp_path):
    return Output(project, tmp_path / "output")


def archive(size):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as zipped:
        zipped.writestr("weights", b"w" * size)
    return content.getvalue()


@pytest.mark.parametrize("written", [0, 100, 5000])
def test_a_writer_that_stalls_replaces_nothing_until_it_is_done(output, written):
    with output.good("ckpt.pt").open("wb", buffering=0) as file:
        file.write(b"n" * written)
        assert output.scan(20) == {"ckpt.pt": GOOD}
        assert output.scan(20) == {"ckpt.pt": GOOD, ".unfinished/ckpt.pt": b"n" * written}
        file.write(b"n" * (6000 - written))

    assert output.scan() == {"ckpt.pt": b"n" * 6000}


def test_an_old_checkpoint_stays_until_the_new_one_is_whole(output):
    output.good("step-1.pt").unlink()
    assert output.scan() == {"step-1.pt": GOOD}
    with (output.path / "step-2.pt").open("wb", buffering=0) as file:
        file.write(GOOD[:100])
        assert output.scan(20) == {"step-1.pt": GOOD}
        file.write(GOOD[100:])

    assert output.scan() == {"step-2.pt": GOOD}


@pytest.mark.parametrize(
    ("old", "new", "content"),
    [
        pytest.param("ckpt.pt", "ckpt.pt", GOOD[:100], id="smaller"),
        pytest.param("step-9.pt", "step-10.pt", GOOD[:100], id="smaller than the one that it follows"),
        pytest.param("ckpt.pt", "ckpt.pt", archive(9000)[:5000], id="a larger zip without its index"),
        pytest.param("state.json", "state.json", b'{"a": "' + GOOD * 2, id="half a JSON document"),
    ],
)
def test_what_a_crash_has_cut_short_is_kept_apart_also_during_the_next_task(output, old, new, content):
    output.good(old).unlink()
    (output.path / new).write_bytes(content)
    assert output.scan(4) == {old: GOOD}

    assert output.folder.finish(succeeded=False) == [new]
    output.scan(10)
    output.folder.finish(succeeded=True)

    assert output.stored() == {old: GOOD, f".unfinished/{new}": content}


def test_a_failed_task_keeps_its_whole_files_and_its_deletions(output):
    output.good("stale").unlink()
    output.good("train.log", b"1\n")
    files = {"ckpt.pt": archive(1), "status.json": b"{}", "train.log": b"1\n2", "new": b"x"}
    for name, content in files.items():
        (output.path / name if name in ("train.log", "new") else output.good(name)).write_bytes(content)

    assert output.folder.finish(succeeded=False) == []
    assert output.stored() == files


def test_a_smaller_file_counts_once_the_task_has_lived_on_or_succeeded(output):
    output.good("state").write_bytes(b"less")
    assert output.scan(7) == {"state": b"less"}

    (output.path / "state").write_bytes(b"")
    output.folder.finish(succeeded=True)
    assert output.stored() == {"state": b""}


def test_an_upload_during_which_the_file_is_rewritten_is_dropped(output, project):
    path = output.good("ckpt.pt")
    # More than the sockets hold, so that the sender has to wait for the server.
    path.write_bytes(bytes(64 << 20))

    def rewrite():
        project.on_upload = lambda: None
        with path.open("r+b") as file:
            file.seek(-1, 2)
            file.write(b"new")

    project.on_upload = rewrite
    output.scan(4)

    assert [len(each) for each in project.versions[KEPT + "ckpt.pt"]] == [len(GOOD), (64 << 20) + 2]


def test_a_small_log_is_up_to_date_while_it_is_open(output):
    with (output.path / "metrics.csv").open("wb", buffering=0) as file:
        for count in (1, 2, 3):
            file.write(b"row\n")
            assert output.scan(1) == {"metrics.csv": b"row\n" * count}


@pytest.mark.parametrize("name", ["train.log", "samples.bin"])
def test_a_large_file_that_grows_is_sent_seldom_and_whole_in_the_end(output, project, name):
    path = output.good(name, bytes(20 << 20))
    for _ in range(15):
        with path.open("ab") as file:
            file.write(b"more")
        output.scan()
    output.folder.finish(succeeded=True)

    assert len(project.versions[KEPT + name]) == 3
    assert output.stored() == {name: path.read_bytes()}
