"""A fake root, and a PATH that holds only the tools that a test puts there."""

import shutil
import sys

from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.detect import detect
from ansible_collections.gpuyard.cluster.plugins.module_utils.hardware.snapshot import take_snapshot

from gpuyard.lab.simulation import Machine, device_files, files, nvidia_smi_script


class Bench:
    def __init__(self, folder, monkeypatch):
        self.root = folder / "root"
        self.tools = folder / "bin"
        self.root.mkdir()
        self.tools.mkdir()
        monkeypatch.setenv("PATH", str(self.tools))
        monkeypatch.setenv("GPUYARD_SIMULATED_ROOT", str(self.root))

    def write(self, tree):
        for path, text in tree.items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).write_text(text)

    def simulate(self, *cards, **layout):
        machine = Machine(cards, **{"cores": 2, **layout})
        shutil.rmtree(self.root)
        self.write(files(machine) | {path[1:]: "" for path in device_files(machine)})
        self.tool("nvidia-smi", nvidia_smi_script())
        return self

    def tool(self, name, source):
        (self.tools / name).write_text(f"#!{sys.executable} -IS\n{source}")
        (self.tools / name).chmod(0o755)
        return self.tools / name

    def nvidia_smi_answers(self, answers):
        """Answer by the first argument, and refuse the rest."""
        self.tool("nvidia-smi", f"import sys\nprint({answers!r}.get(sys.argv[1].split('=')[0]) or sys.exit(2))")

    def pci(self, address, vendor=0x10DE, pci_class=0x030200, driver="nvidia", **attributes):
        """Lay a device out as the kernel does, with links."""
        home = f"sys/devices/pci0/{address}"
        attributes |= {"vendor": f"{vendor:#06x}", "class": f"{pci_class:#08x}"}
        self.write({f"{home}/{name}": f"{text}\n" for name, text in attributes.items()})
        (self.root / "sys/bus/pci/devices").mkdir(parents=True, exist_ok=True)
        (self.root / "sys/bus/pci/devices" / address).symlink_to(f"../../../devices/pci0/{address}")
        if driver:
            (self.root / home / "driver").symlink_to(f"../../../bus/pci/drivers/{driver}")

    def nvidia(self, address, model, minor, **attributes):
        self.pci(address, **attributes)
        self.write({f"proc/driver/nvidia/gpus/{address}/information": f"Model: \t {model}\nDevice Minor: \t {minor}\n"})

    def snapshot(self, timeout=60):
        return take_snapshot(self.root, timeout)

    def detect(self, timeout=60):
        return detect(self.snapshot(timeout))
