"""Which images the masks that --labels names belong to."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from data_tools.catalogue.masks import find_masks
from data_tools.labels.label_file import Context
from data_tools.pixels.read import EXTENSION

_MASK_ENDING = re.compile(r"(_mask[^/]*|[-_. ](masks?|seg|segmentation|labels?|gt|annotation))$", re.IGNORECASE)
_KIND_WORDS = re.compile(r"(?<![a-z])(masks?|seg|segmentation|labels?|gt|image|img|volume|ct|scan)(?![a-z])|[-_. ]")


def pair_masks(masks: dict[Path, str], context: Context) -> dict[Path, list[str]]:
    """`masks` gives each one's name as a label would. A mask that fits no image gets none."""
    files = context.matcher.files
    names = [_MASK_ENDING.sub("", EXTENSION.sub("", name)) for name in masks.values()]
    numbers = context.matcher.find_all(names)
    pairs = {path: [files[number]] if number >= 0 else [] for path, number in zip(masks, numbers, strict=True)}
    if all(pairs.values()):
        return pairs
    by_kernel = defaultdict(list)
    for file in files:
        by_kernel[_kernel(file)].append(file)
    for path, name in masks.items():
        if not pairs[path] and len(same := by_kernel[_kernel(name)]) == 1:
            pairs[path] = same
    if all(pairs.values()):
        return pairs
    found = _as_the_catalogue_would(list(pairs), context)
    return {path: images or found.get(path, []) for path, images in pairs.items()}


def _kernel(name: str) -> str:
    """What segmentation-7.nii and volume-7.nii have in common."""
    *folders, stem = EXTENSION.sub("", name).casefold().split("/")
    numbered = [folder for folder in folders if re.search(r"\d", folder)]
    return "/".join([*numbered, *filter(None, _KIND_WORDS.sub("/", stem).split("/"))])


def _as_the_catalogue_would(masks: Sequence[Path], context: Context) -> dict[Path, list[str]]:
    root = context.root.absolute()
    try:
        top = Path(os.path.commonpath([root, *(path.absolute() for path in masks)]))
    except ValueError:  # on two drives
        return {}
    images = {(root / file).relative_to(top).as_posix(): file for file in context.matcher.files}
    names = {path.absolute().relative_to(top).as_posix(): path for path in masks}
    found = find_masks(top, [*images, *names])
    return {names[mask]: [images[file] for file in found[mask] if file in images] for mask in found if mask in names}
