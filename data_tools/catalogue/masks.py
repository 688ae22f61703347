"""Which files are masks of other files, and not images.

A mask holds a few flat regions where its image has texture. It is named after that image, or lies in a folder
that has no other. Files that are named alike are judged together from a sample, since an empty mask or a slice of
air tells nothing by itself.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from data_tools.catalogue.cases import MASK_WORDS, MOST_SEQUENCES, Cases
from data_tools.catalogue.files import later_channels
from data_tools.catalogue.names import folder_of, name_of, numbers_in, shape_of, stem_of, words_in
from data_tools.pixels.frame import NotAnImage, Unreadable
from data_tools.pixels.read import EXTENSION, VOLUME_EXTENSION, read_mask

_DICOM = (".dcm", ".dicom", ".ima")
_CHANNEL = re.compile(r"_000\d$")  # nnU-Net's suffix, which an image has and its mask lacks
_SLICER = ".seg.nrrd"
_RENDERING = re.compile(r"[_-](superpixels|viz|overlay)(?=\.\w+$)", re.IGNORECASE)
_SAMPLE = 8  # files of a family
_FEW_VALUES = 16
_RIPPLE = 0.15  # of the highest value: how far JPEG or resizing moves a flat region's
_MOSTLY = 0.7  # of a mask's foreground is flat; the rest is its edge
_THIN_CORE = 0.2  # of a thin region's pixels keep its full value
_NEARLY_ALL = 0.95
_ANY_FOLDER = "/"  # in a key, for the sequences of a case whose mask lies elsewhere


class Content(Enum):
    BLANK = "one value"
    REGIONS = "a few flat regions"
    TEXTURE = "an image"
    NONE = "unreadable, or no image"


def content_of(plane: np.ndarray) -> Content:
    low = float(plane.min())
    high = float(plane.max())
    if low == high:
        return Content.BLANK
    if low < 0:
        return Content.TEXTURE
    foreground = plane > low + _RIPPLE * (high - low)
    if low <= _RIPPLE * high and foreground.mean() < _NEARLY_ALL and _has_one_tone(plane, foreground):
        return Content.REGIONS
    level = (plane[1:, 1:] == plane[:-1, 1:]) & (plane[1:, 1:] == plane[1:, :-1])
    if level.sum() < _MOSTLY * level.size:
        return Content.TEXTURE
    inner = plane[1:, 1:] > low
    flat = (level & inner).sum() > _MOSTLY * inner.sum() or len(np.unique(plane)) <= _FEW_VALUES
    return Content.REGIONS if flat else Content.TEXTURE


def _has_one_tone(plane: np.ndarray, foreground: np.ndarray) -> bool:
    """But for its edge, which resizing blurs, and which is most of a thin region."""
    bright = plane > (1 - _RIPPLE) * plane.max()
    bright_share = bright[foreground].mean()
    edge = cv2.erode(foreground.astype(np.uint8), np.ones((3, 3), np.uint8)) == 0
    return bright_share > _MOSTLY or bright_share > _THIN_CORE and (bright | edge)[foreground].mean() > _NEARLY_ALL


def _look(path: Path) -> Content:
    found = Content.BLANK
    try:
        for frame in read_mask(path):
            content = content_of(frame.pixels.max(2))
            if content is Content.TEXTURE:
                return content
            found = content if content is Content.REGIONS else found
    except NotAnImage, Unreadable:
        return Content.NONE
    return found


@dataclass(frozen=True)
class _Kinship:
    """One way in which a file may be named after another."""

    key: Hashable  # that the other file is listed under
    family: str  # shared by the files that are named after others in just this way
    close: bool = True  # the other's whole name is in its own


def _keys(file: str) -> list[Hashable]:
    """What an image is listed under."""
    stem = stem_of(file).casefold()
    case = _case(stem)
    bare = _CHANNEL.sub("", stem)
    keys: list[Hashable] = [stem, bare, numbers_in(bare) or None, (folder_of(file), case)]
    return [*keys, (_ANY_FOLDER, case)] if VOLUME_EXTENSION.search(file) and numbers_in(case) else keys


def _case(stem: str) -> str:
    """`case_01` of `case_01_t1` and `case_01_seg`; nothing of `ct` and `seg`."""
    return re.sub(r"(^|[\W_])[^\W\d_][^\W_]*$", "", stem)


def _kinships(file: str) -> Iterator[_Kinship]:
    """The closest first."""
    stem = stem_of(file).casefold()
    place = shape_of(folder_of(file))
    starts = [found.start() for found in re.finditer(r"[\s_.-]+[^\W\d_]|(?<=\d)[^\W\d_]", stem)]
    for end in reversed(starts):
        yield _Kinship(stem[:end], f"{place}/*{shape_of(stem[end:])}")
    if prefix := re.match(r"[^\W\d_]+[\W_]+", stem):
        yield _Kinship(stem[prefix.end() :], f"{place}/{prefix[0]}*")
    # A name without a number, such as liver.nii, says what a file is, and a numbered one whose it is.
    by_folder = numbers_in(stem) or _is_called_mask(place)
    yield _Kinship(stem, f"{place}/*{name_of(file)[len(stem) :]}" if by_folder else f"*/{name_of(file)}")
    yield _Kinship((folder_of(file), _case(stem)), shape_of(file), close=False)
    if numbers := numbers_in(stem):
        yield _Kinship((_ANY_FOLDER, _case(stem)), shape_of(file), close=False)
        yield _Kinship(numbers, shape_of(file), close=False)


class _Relatives:
    def __init__(self, files: Sequence[str]) -> None:
        self._by_shape: dict[Hashable, dict[str, list[str]]] = defaultdict(dict)
        self._nearby: dict[Hashable, list[str]] = defaultdict(list)  # in folders of the same numbers
        for file in files:
            shape = shape_of(file)
            folder = numbers_in(folder_of(file))
            for key in set(_keys(file)) - {None}:
                self._by_shape[key].setdefault(shape, []).append(file)
                self._nearby[folder, key].append(file)

    def family_of(self, file: str) -> str | None:
        """None if the file is named after no other. Slice 3 of one patient is not named after another's."""
        own = shape_of(file)
        for kinship in _kinships(file):
            if any(shape != own for shape in self._by_shape.get(kinship.key, ())):
                return kinship.family
        return None

    def images_of(self, file: str, masks: set[str]) -> list[str]:
        """Of the files that it may be named after, those whose paths have most in common with its own."""
        folder = numbers_in(folder_of(file))
        words = set(words_in(folder_of(file)))
        for near in (True, False):
            for kinship in _kinships(file):
                lists = [self._nearby.get((folder, kinship.key), [])] if near else self._listed(file, kinship)
                others = [other for listed in lists for other in listed if other not in masks]
                distances = [len(words ^ set(words_in(folder_of(other)))) for other in others]
                least = min(distances, default=0)
                best = [other for other, distance in zip(others, distances, strict=True) if distance == least]
                sequences = len(best) <= MOST_SEQUENCES and all(map(VOLUME_EXTENSION.search, best))
                if len(best) == 1 or best and len(set(map(folder_of, best))) == 1 and (sequences or kinship.close):
                    return best
        return []

    def _listed(self, file: str, kinship: _Kinship) -> list[list[str]]:
        """Further off, but not in a folder that differs from the file's only by its number: that is another patient."""
        place = shape_of(folder_of(file))
        shapes = self._by_shape.get(kinship.key, {})
        return [listed for shape, listed in shapes.items() if folder_of(shape) != place]


def _is_called_mask(text: str) -> bool:
    return any(MASK_WORDS.fullmatch(word) for word in words_in(text))


def is_rendering(file: str) -> bool:
    """Of what `find_masks` gives: a picture that a tool drew of an image, and so neither image nor label."""
    return bool(_RENDERING.search(file))


def _renderings(files: Sequence[str]) -> set[str]:
    """Such as LabelMe's label_viz.png beside label.png."""
    drawn = list(filter(is_rendering, files))
    stems = {EXTENSION.sub("", file) for file in files} if drawn else set()
    return {file for file in drawn if EXTENSION.sub("", _RENDERING.sub("", file)) in stems}


def _family_without_kin(file: str, cases: Cases) -> str | None:
    """For a file that is named after no other, and may yet be a mask."""
    *folders, name = file.split("/")
    own = " ".join([*folders[-1:], stem_of(name)])
    if MASK_WORDS.search(own.casefold()) and (called := list(filter(MASK_WORDS.fullmatch, words_in(own)))):
        return f"{' '.join(called)} *{name[len(stem_of(name)) :]}"
    if "mask" in file.lower():
        return shape_of(file)
    if VOLUME_EXTENSION.search(name) and not numbers_in(name) and cases.is_in_one(file):
        return f"*/{name}"
    return None


def _spread(files: list[str]) -> list[str]:
    """From the middle first: the ends of a series are often air."""
    places = np.unique(((np.arange(_SAMPLE) + 0.5) / _SAMPLE * len(files)).astype(int))
    return [files[place] for place in sorted(places, key=lambda place: abs(place - len(files) / 2))]


def find_masks(root: Path, files: Sequence[str]) -> dict[str, list[str]]:
    """Each mask among `files`, with the images that it fits: none if they are absent, several for MRI sequences."""
    candidates = [file for file in files if EXTENSION.search(file) and not file.lower().endswith(_DICOM)]
    if not candidates:
        return {}
    joined = later_channels(root, files)
    renderings = _renderings(candidates)
    candidates = [file for file in candidates if file not in joined and file not in renderings]
    named = [file for file in files if EXTENSION.search(file) or "." not in name_of(file)]
    named = [file for file in named if file not in joined and file not in renderings]
    relatives = _Relatives(named)
    cases = Cases(named)
    families = defaultdict(list)
    for file in candidates:
        if file.lower().endswith(_SLICER):
            families[_SLICER].append(file)
        elif family := relatives.family_of(file) or _family_without_kin(file, cases):
            families[family].append(file)

    @cache
    def look(file: str) -> Content:
        return _look(root / file)

    def is_flat(family: str, members: list[str]) -> bool:
        if family == _SLICER or "/*_mask" in family:  # then even soft predictions are masks
            return True
        sample = map(look, _spread(members))
        if not _is_called_mask(family):
            return Content.TEXTURE not in sample and any(look(file) is Content.REGIONS for file in members)
        seen = Counter(sample)
        if seen[Content.TEXTURE]:  # one odd mask does not make images of the rest
            return seen[Content.REGIONS] > seen[Content.TEXTURE]
        return set(seen) != {Content.NONE}

    flat = {family: members for family, members in families.items() if is_flat(family, members)}
    suspects = {file for members in flat.values() for file in members}
    masks: dict[str, list[str]] = {}
    certain = {file for family, members in flat.items() if _is_called_mask(family) for file in members}
    for file in certain:  # their images may be as flat as they are
        masks[file] = relatives.images_of(file, certain)
    cases = Cases([file for file in named if file not in suspects])
    for members in flat.values():
        images = {file: relatives.images_of(file, suspects) for file in members if file not in certain}
        partners = [found[0] for found in images.values() if found]
        if not partners and VOLUME_EXTENSION.search(members[0]):
            partners = [found[len(found) // 2] for found in map(cases.around, images) if found]
        if partners and any(look(file) is Content.TEXTURE for file in _spread(partners)):
            masks |= images
    if not all(masks.values()):
        masks |= Cases([file for file in named if file not in masks]).pair(masks)
    return {file: masks[file] for file in candidates if file in masks} | {file: [] for file in sorted(renderings)}
