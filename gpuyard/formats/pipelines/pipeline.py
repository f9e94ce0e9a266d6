"""A pipeline that has passed its checks."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gpuyard.core.run import Artifact, Blob, Resources, Toleration


@dataclass(frozen=True)
class Written:
    """The values of a stage that ModelHub gets as the file has them."""

    command: str = ""
    type: str = "custom"
    # The quantities under "requests" and "limits".
    resources: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    # By output: none, tar or zip, or None where the file does not say.
    archives: Mapping[str, str | None] = field(default_factory=dict)


@dataclass(frozen=True)
class Stage:
    name: str
    # The words that are run, with no shell.
    command: tuple[str, ...]
    depends_on: tuple[str, ...] = ()
    params: Mapping[str, str] = field(default_factory=dict)
    resources: Resources = Resources()  # noqa: RUF009
    node_selector: Mapping[str, str] = field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()
    blobs: tuple[Blob, ...] = ()
    inputs: tuple[Artifact, ...] = ()
    outputs: tuple[Artifact, ...] = ()
    # FILE:LINE, for messages.
    origin: str = ""
    written: Written = Written()


@dataclass(frozen=True)
class Pipeline:
    name: str
    experiment_id: str
    image: str
    # Each after those that it depends on, and otherwise in the file's order.
    stages: tuple[Stage, ...]
    description: str = ""
    dataset_id: str = ""
    pyproject: str = ""
    # Whether the file named its image with image_tag.
    image_is_tag: bool = False
    # Whether the image was given in place of the file's.
    image_is_given: bool = False
    # Without containers, the stages run in copies of this file's folder.
    file: Path = Path("pipeline.yaml")
