"""Install the work tree outside the checkout, in each of the ways that the docs name."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, cwd, env=None):
    clean = {key: value for key, value in os.environ.items() if not key.startswith(("ANSIBLE_", "PYTHONPATH"))}
    done = subprocess.run(
        command, cwd=cwd, env=clean | (env or {}), stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def work_tree(copy):
    """The work tree as a repository of its own, so that edits which are not committed yet are tested too."""
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, copy / name)
    run("git", "init", "--quiet", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-qm", "Test", cwd=copy)
    return copy


def environment(folder, requirement=None):
    """A new environment that borrows this one's libraries, but not its editable collection."""
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv", cwd=folder)
    python = folder / "venv/bin/python"
    # A plain path in a .pth file does not bring that folder's own .pth files along.
    (next((folder / "venv/lib").glob("*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    if requirement:
        run(python, "-m", "pip", "install", "--no-deps", "--ignore-installed", "--quiet", requirement, cwd=folder)
    return python


def build_wheel(folder):
    # From the checkout, whose .dev folder can make a build come out empty.
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, cwd=ROOT)
    return next(folder.glob("*.whl"))


def from_wheel(source, folder):
    return environment(folder, build_wheel(folder))


def from_git(source, folder):
    return environment(folder, f"git+{source.as_uri()}")


def from_galaxy(source, folder):
    python = environment(folder)
    galaxy = (python, "-m", "ansible", "galaxy", "collection")
    run(*galaxy, "build", "--output-path", folder, source, cwd=folder)
    run(*galaxy, "install", "--offline", "-p", folder / "collections", next(folder.glob("*.tar.gz")), cwd=folder)
    return python


def galaxy_player(folder):
    """Return play(playbook, variables, *flags) for a Galaxy install, beside another gpuyard that must not be used."""
    python = from_galaxy(work_tree(folder / "source"), folder)
    other = next((folder / "venv/lib").glob("*/site-packages")) / "gpuyard"
    other.mkdir()
    (other / "__init__.py").write_text("raise ImportError('This is the copy that pip installed.')")

    def play(playbook, variables, *flags):
        env = {"ANSIBLE_COLLECTIONS_PATH": str(folder / "collections"), "GPUYARD_HOME": str(folder / "home")}
        command = (python, "-m", "ansible", "playbook", "-e", json.dumps(variables), *flags)
        return run(*command, f"gpuyard.cluster.{playbook}", cwd=folder, env=env)

    return play
