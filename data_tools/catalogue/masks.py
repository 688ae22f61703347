"""Which files are masks of other files, and not images."""

import re
from collections.abc import Sequence
from pathlib import Path

from data_tools.pixels.read import EXTENSION

_SUFFIX = re.compile(r"_mask[^/]*$", re.IGNORECASE)


def find_masks(root: Path, files: Sequence[str]) -> dict[str, list[str]]:
    """Each mask among `files`, with the images that it fits: none if they are absent, several for MRI sequences."""
    named = [file for file in files if _SUFFIX.search(file) and EXTENSION.search(file)]
    images = {EXTENSION.sub("", file): file for file in files if not _SUFFIX.search(file)} if named else {}
    by_stem = {name.rpartition("/")[2]: file for name, file in images.items()}
    found = {file: images.get(name := _SUFFIX.sub("", file)) or by_stem.get(name.rpartition("/")[2]) for file in named}
    return {mask: [image] for mask, image in found.items() if image}
