"""An image's name, as Docker and registries spell it."""

import re


def image_name(image: str) -> str:
    """Docker's name for an image, which may be written as for Slurm: docker://REGISTRY#NAME."""
    scheme, _, rest = image.partition("://")
    return rest.replace("#", "/", 1) if scheme in ("docker", "dockerd") and rest else image


def is_image_name(image: str) -> bool:
    name = image_name(image)
    return bool(re.fullmatch(r"[A-Za-z0-9\[][A-Za-z0-9_.:/@\[\]-]*", name)) and "://" not in name
