"""A resumed sweep of real processes."""

import os
import shutil
from pathlib import Path

from gpuyard.client.client import Client
from gpuyard.formats.experiments.experiment import Experiment
from gpuyard.formats.experiments.report import collect
from tests.unit.experiments import test_run

grid, project, run = test_run.grid, test_run.project, test_run.run


def test_resume_has_the_earlier_options_and_finds_trials_without_a_metric(run, project, tmp_path):
    (project / "train.sh").write_text("exit 9")
    script = f'echo "$6" >> {tmp_path}/ran; [ "$6" = 1 ] || echo "performance: 1 score"'
    (project / "other.sh").write_text(script)
    (project / "post.sh").write_text("true")
    text = (
        grid("{categorical: {kind: [a]}}", "random_seeds: [1, 2]") + "post_processing_args: {processing_fname: post.sh}"
    )
    run(text, "--detach", "-exp_dir", "out/mine", "-train_fname", "other.sh", "--max-running", "1")
    Client().wait(first := Client().records.find(None))
    (project / "other.sh").write_text(script.replace("= 1", "= 0"))
    assert "no run to resume" in run(text, "--resume", "-exp_dir", "out/another").stderr

    assert run(text, "--resume").exit_code == 0

    results = project / "out/mine"
    assert (tmp_path / "ran").read_text().split() == ["1", "2", "1"]
    assert os.listdir(project / "out") == ["mine"] and Experiment.of_folder(results).max_running == 1
    assert collect.of_folder(results).passed
    # As if the second run's step had never started: the first run's success is not its own.
    shutil.copytree(Path(first.work, "results/trials/post_processing"), results / "post_processing", dirs_exist_ok=True)
    assert not collect.of_folder(results).passed
    shutil.rmtree(results / "post_processing")
    assert not collect.of_folder(results).passed
