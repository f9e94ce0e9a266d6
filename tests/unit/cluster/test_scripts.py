"""The scripts that slurm.conf names have to be able to run where Slurm runs them."""

import pytest
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host import delivery, files
from ansible_collections.gpuyard.cluster.plugins.module_utils.cluster.host.scripts import PRIVATE, obstacle_of, paths_in
from ansible_collections.gpuyard.cluster.plugins.module_utils.common.errors import GpuyardError

from tests.unit.cluster.machines import A100
from tests.unit.cluster.site import running


@pytest.mark.parametrize(
    ("text", "mode", "obstacle"),
    [
        ("#!/bin/sh\n", 0o755, ""),
        ("#! /bin/sh -e\n", 0o700, PRIVATE),
        ("#!/bin/sh\n", 0o644, "is not executable"),
        ("echo\n", 0o755, 'does not begin with "#!" and an interpreter'),
        ("#!/bin/sh\r\n", 0o755, "has Windows line ends"),
        ("#!/bin/nosuch\n", 0o755, "needs the interpreter /bin/nosuch, which is missing"),
    ],
)
def test_a_script_is_judged_as_the_kernel_would(tmp_path, text, mode, obstacle):
    (tmp_path / "a").write_bytes(text.encode())
    (tmp_path / "a").chmod(mode)

    assert obstacle_of(f"{tmp_path}/a") == obstacle
    assert bool(obstacle_of(f"{tmp_path}/*")) == (obstacle not in ("", PRIVATE))


def test_a_program_runs_a_folder_does_not_and_a_pattern_may_match_nothing(tmp_path):
    paths = ["/bin/true", str(tmp_path), f"{tmp_path}/a", f"{tmp_path}/*"]

    assert list(map(obstacle_of, paths)) == ["", "is not a file", "does not exist", ""]


def test_scripts_are_found_behind_ours_in_included_files_and_with_arguments():
    texts = {
        "slurm.conf": "Prolog=/usr/local/libexec/gpuyard-job-prolog\n# gpuyard also runs Prolog=/a\nInclude more\n",
        "more": 'RebootProgram="/sbin/shutdown -r now" Epilog=e.sh\n',
    }

    assert paths_in(texts) == ["/sbin/shutdown", "/etc/slurm/e.sh", "/a"]


@pytest.mark.parametrize(
    ("key", "why", "hosts"),
    [
        ("Epilog", "does not exist", r"n\[1-2\]"),
        ("PrologSlurmctld", "does not exist", "head"),
        ("TaskProlog", PRIVATE, r"n\[1-2\]"),
        ("SrunProlog", "is not executable", r"head,n\[1-2\]"),
    ],
)
def test_only_the_hosts_that_run_it_are_named(key, why, hosts):
    site = running(n1=A100, n2=A100)
    for host in site.hosts.values():
        host.survey = {"scripts": {"/opt/x": why}}

    with pytest.raises(GpuyardError, match=f"^{hosts}: {key} names /opt/x, which {why}"):
        site.run(slurm_conf_extra={key: "/opt/x"})


def test_an_extra_file_counts_as_there_until_it_is_to_go_and_each_change_is_then_tried():
    site = running(n1=A100)
    assert not site.run(slurm_conf_extra={"KillWait": 41}).steps[0].transition.tried
    site["n1"].survey = {"scripts": {"/etc/slurm/e.sh": "does not exist"}}

    site.run(slurm_conf_extra={"Epilog": "/etc/slurm/e.sh"}, slurm_extra_files={"e.sh": "#!/bin/sh\n"})

    assert site.steps[0].transition.tried
    site["n1"].survey = {}
    with pytest.raises(GpuyardError, match="does not begin with"):
        site.run(slurm_extra_files={"e.sh": "exit 0\n"})
    with pytest.raises(GpuyardError, match="is about to go"):
        site.run(slurm_extra_files={})


def test_only_a_script_that_has_never_run_has_to_get_a_job():
    site = running(n1=A100)
    changes = [
        {"slurm_conf_extra": {"Epilog": "/etc/slurm/e.sh"}, "slurm_extra_files": {"e.sh": "#!/bin/sh\n"}},
        {"slurm_memory_percent": 90},
        {"slurm_extra_files": {"e.sh": "#!/bin/sh\ntrue\n"}, "gpuyard_confirm": True},
    ]

    assert [site.run(**each).steps[0].transition.must_be_tried for each in changes] == [True, False, True]
    site.take_out("n1", "Epilog error")
    assert not site.run(slurm_extra_files={"e.sh": "#!/bin/sh\n:\n"}).steps[0].transition.must_be_tried


def test_a_rollback_loses_no_text_that_the_admin_wrote(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "CONF_DIR", tmp_path)
    monkeypatch.setattr(files, "REPLACED", tmp_path / "replaced")
    (tmp_path / "own.conf").write_text("by hand")
    (tmp_path / "edited.lua").write_text("an edit")
    delivery.put_files({"own.conf": "from the inventory", "edited.lua": "an edit", "new.sh": "new"}, undoing=False)

    # The controller is given the files twice.
    for _ in range(2):
        delivery.put_files({"own.conf": None, "edited.lua": "good", "new.sh": None}, undoing=True)

    assert {path.name: path.read_text() for path in tmp_path.glob("*.*")} == {
        "own.conf": "by hand",
        "edited.lua": "good",
    }
    assert (tmp_path / "replaced/edited.lua.refused").read_text() == "an edit"
