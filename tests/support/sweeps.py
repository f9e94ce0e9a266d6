"""For the example sweep on any backend: every trial writes the same paths in its working folder and its output."""

NOTE = """\
import os, sys
os.makedirs('outputs', exist_ok=True)
for folder in ('outputs', os.environ['GPUYARD_OUTPUT']):
    print(sys.argv[2], file=open(f'{folder}/model.pt', 'w'), flush=True)
"""


def note_the_trial(project):
    script = project / "train.py"
    script.write_text(NOTE + script.read_text())


def notes_of_trials(project):
    """The trials whose own files have come back."""

    def has_both(folder, trial):
        notes = (folder / "workdir" / place / "model.pt" for place in ("outputs", "experiments/grid"))
        return all(note.exists() and note.read_text().endswith(f"/{trial}\n") for note in notes)

    trials = {f"{each.parent.name}/{each.name}": each for each in project.glob("experiments/grid/*/seed_*")}
    return [trial for trial, folder in trials.items() if has_both(folder, trial)]
