"""Folders that hold one case, whose masks therefore need not be named after its image."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from data_tools.catalogue.names import folder_of, numbers_in, shape_of, stem_of, words_in
from data_tools.pixels.read import VOLUME_EXTENSION

MASK_WORDS = re.compile(r"mask\w*|seg|segs|segment\w*|label\w*|gt|truth|groundtruth|annotation\w*|roi")
MOST_SEQUENCES = 8  # volumes of one case that share a mask


class Cases:
    def __init__(self, files: Sequence[str]) -> None:
        self._files = files

    @cached_property
    def _below(self) -> dict[str, list[str]]:
        below = defaultdict(list)
        for file in self._files:
            folder = file
            while folder:
                folder = folder_of(folder)
                below[folder].append(file)
        return below

    @cached_property
    def _volumes(self) -> dict[str, int]:
        return Counter(folder_of(file) for file in self._files if VOLUME_EXTENSION.search(file))

    def around(self, file: str) -> list[str]:
        """All files under the nearest folder above `file` that has any."""
        folder = folder_of(file)
        while folder and folder not in self._below:
            folder = folder_of(folder)
        return self._below.get(folder, [])

    def is_in_one(self, volume: str) -> bool:
        """It has company, and is not one of a folder of many patients' volumes."""
        return len(self.around(volume)) > 1 and self._volumes[folder_of(volume)] <= MOST_SEQUENCES

    def pair(self, masks: dict[str, list[str]]) -> dict[str, list[str]]:
        """Images for the masks that have none.

        Where names do pair masks with images, as 1_mask.png does, one that is left over has lost its image.
        """
        taken = {image for mask, images in masks.items() for image in images if stem_of(image) in stem_of(mask)}
        pairs = {}
        for mask in (mask for mask, images in masks.items() if not images):
            images = self.around(mask)
            if len(images) == 1 and images[0] not in taken and not _is_of_another(mask, images[0]):
                is_of_a_kind = bool(VOLUME_EXTENSION.search(mask)) == bool(VOLUME_EXTENSION.search(images[0]))
                pairs[mask] = images if is_of_a_kind else []
            elif _are_its_sequences(images, mask):
                pairs[mask] = images
        return pairs


def _is_of_another(mask: str, image: str) -> bool:
    """By the numbers of its folders, or by a name like the image's with other numbers."""
    if not set(numbers_in(folder_of(image))[:1]) <= set(numbers_in(mask)):
        return True
    return bool(numbers_in(stem_of(image))) and shape_of(stem_of(image)) in shape_of(stem_of(mask))


def _are_its_sequences(images: list[str], mask: str) -> bool:
    """A few volumes beside one whose name, such as Segmentation.seg.nrrd, says only that it is a mask."""
    if len(images) > MOST_SEQUENCES or not all(map(MASK_WORDS.fullmatch, words_in(stem_of(mask)))):
        return False
    return all(VOLUME_EXTENSION.search(file) and folder_of(file) == folder_of(mask) for file in [mask, *images])
