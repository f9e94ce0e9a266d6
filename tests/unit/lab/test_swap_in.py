from pathlib import Path

from gpuyard.lab.swap_in import swap_in


def lay(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_new_hardware_replaces_the_old_and_what_stays_is_never_missing(tmp_path, monkeypatch):
    root, staged = tmp_path / "root", tmp_path / "staged"
    lay(root, {"hw/kept/id": "1", "hw/gone/id": "2", "hw/turned": "3", "bin/smi": "4", "bin/sh": "5", "dev/null": ""})
    lay(staged, {"hw/kept/id": "6", "hw/turned/id": "7", "hw/new/id": "8"})
    for each in (root, staged):
        (each / "hw/dev").symlink_to(root / "dev")
    seen, replace = [], Path.replace
    monkeypatch.setattr(Path, "replace", lambda *two: seen.append((root / "hw/kept/id").exists()) or replace(*two))

    swap_in(staged, ["/hw", "/bin/smi"], root)

    found = {str(path.relative_to(root)): path.read_text() for path in root.rglob("*") if path.is_file()}
    assert found == {"hw/kept/id": "6", "hw/turned/id": "7", "hw/new/id": "8", "bin/sh": "5", "dev/null": ""}
    assert seen and all(seen) and (root / "hw/dev").is_symlink() and not staged.exists()
