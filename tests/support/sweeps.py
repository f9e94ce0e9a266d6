"""For the example sweep on any backend: every trial writes the same path in its working folder."""


def note_the_trial(project):
    script = project / "train.py"
    note = "import os, sys\nos.mkdir('outputs')\nprint(sys.argv[2], file=open('outputs/model.pt', 'w'), flush=True)\n"
    script.write_text(note + script.read_text())


def notes_of_trials(project):
    """The trials whose own file has come back."""
    folders = project.glob("experiments/grid/*/seed_*")
    notes = {f"{each.parent.name}/{each.name}": each / "workdir/outputs/model.pt" for each in folders}
    return [trial for trial, note in notes.items() if note.exists() and note.read_text().endswith(f"/{trial}\n")]
