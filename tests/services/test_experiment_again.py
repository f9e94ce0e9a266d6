"""A sweep of real processes is fetched and ranked more than once."""

from click.testing import CliRunner

from gpuyard.cli import main
from gpuyard.client.client import Client
from tests.unit.experiments import test_run

project, run = test_run.project, test_run.run


def search(metric):
    return test_run.grid("{categorical: {kind: [a]}}", f"eval_metrics: {metric}\n  max_objective: true")


def gpuyard(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False)


def test_a_corrected_ranking_holds_and_edits_are_kept(run, project, tmp_path, monkeypatch):
    assert run(search("scroe"), "--detach").exit_code == 0
    Client().wait(record := Client().records.find(None))
    assert "For the verdict" in gpuyard("status").stderr
    assert gpuyard("status", "--wait").exit_code == gpuyard("status").exit_code == 1
    (log,) = project.glob("out/first/**/output.log")
    log.write_text("note")

    resumed = run(search("score"), "--resume")

    assert resumed.exit_code == 0 and "score, highest first" in resumed.stdout and "was changed here" in resumed.stderr
    assert gpuyard("experiment", "report").exit_code == gpuyard("status").exit_code == 0
    assert [each.read_text() for each in project.rglob("*.own-*")] == ["note"] and "performance" in log.read_text()

    monkeypatch.chdir(tmp_path)
    project.rename(tmp_path / "moved")
    assert gpuyard("experiment", "report").exit_code == 0
    assert not project.exists() and (tmp_path / record.id / "report.html").exists()


def test_a_folder_is_ranked_with_the_states_on_record(run, project):
    run(search("score"))
    record = Client().records.find(None)
    for path in (record.folder / "events").iterdir():
        path.write_text(path.read_text().replace('"succeeded"', '"timed_out"'))

    assert "failed (timed out)" in gpuyard("experiment", "report", "out/first").stdout
