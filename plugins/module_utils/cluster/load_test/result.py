"""What one run of the load test found on one GPU or slice."""

from __future__ import annotations

from dataclasses import dataclass

PROGRAM = "/usr/local/libexec/gpuyard-load"
# Starts each line of JSON that the program prints, since a driver or a runtime may print too.
MARK = "gpuyard-load "


@dataclass(frozen=True)
class Result:
    # "cuda" for our kernels through the driver, or "torch" for PyTorch in an image. Their figures are never compared.
    engine: str = "cuda"
    # Whether the figures are no real GPU's.
    simulated: bool = False
    # Such as "sm_90" or "gfx942".
    generation: str = ""
    # Why the test could not run, for a cause that says nothing of the card.
    not_run: str = ""
    # How the driver failed under the test.
    error: str = ""
    wrong_words: int = 0
    wrong_answers: int = 0
    memory_gbps: float | None = None
    tensor_tflops: float | None = None
    pcie_gbps: float | None = None
    seconds: float = 0
    # The part of wrong_answers that a repeated product of random data gave. Only burn-in runs it.
    wrong_repeats: int = 0
    # What a sound card copies over a PCIe link as wide and as fast as this one's.
    link_gbps: float | None = None
    # What the test had to leave out, although it ran.
    note: str = ""
    # Only in a record: the memory, tensor and PCIe figures of the card's latest passes, oldest first.
    recent: tuple[tuple[float, ...], ...] = ()


@dataclass(frozen=True)
class Measured:
    """A result, with what says which cards it may be compared with."""

    node: str
    # As in Gpu: its id, and its card's PCI address.
    gpu: str
    card: str
    uuid: str | None
    model: str | None
    profile: str | None
    power_limit: float | None
    result: Result
