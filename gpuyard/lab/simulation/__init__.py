"""Simulated GPU machines: the files that a kernel and its drivers would show, and a stand-in for nvidia-smi."""

from .machine import MODELS, Card, Machine
from .nvidia_smi import MINORS
from .tree import device_files, files, nvidia_smi_script

__all__ = ["MINORS", "MODELS", "Card", "Machine", "device_files", "files", "nvidia_smi_script"]
