@contextlib.contextmanager
def nothing_changes(lab):
    def state():
        commands = [*((node, _HOST) for node in lab.nodes()), ("controller", _SLURM)]
        return {f"{node}: {line}" for node, command in commands for line in lab.run(node, command).stdout.splitlines()}

    before = state()
    assert any("/etc/slurm/slurm.conf" in line for line in before) and any("compute-01 " in line for line in before)
    yield
    after = state()
    assert after == before, f"gone: {sorted(before - after)}; new: {sorted(after - before)}"
