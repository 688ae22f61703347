"""Finding the file that a label names.

Labels name files with or without folders, extensions and letter case. A name matches the file whose
path ends with it, or that it ends with.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from unicodedata import normalize

from data_tools.errors import UserError, some
from data_tools.pixels.read import EXTENSION

# Folders that say what kind of file they hold, and so differ between an image and its label.
_KINDS = {"", ".", "images", "labels", "annotations", "masks", "jpegimages", "imagestr", "labelstr"}
PRELABEL_PICTURES = "images/default/"  # where pre-labels have IMAGE_ID.png: CVAT's layout for a task without a subset
_DEEPEST = 12  # parts of a path that are compared, since each depth needs an index
_WHOLE_NUMBER = re.compile(r"(\d+)(?:[.,]0)?")
_NUMBERED = re.compile(r"(.*?)[\W_]*(\d+)")

Parts = tuple[str, ...]


def without_zeros(text: str) -> str:
    """A number as a spreadsheet leaves it: 007 and 7.0 become 7. Other text is unchanged."""
    found = _WHOLE_NUMBER.fullmatch(text)
    return (found[1].lstrip("0") or "0") if found else text


def _parts(name: str) -> Parts:
    name = normalize("NFC", name)  # macOS stores accents apart from their letters
    *folders, stem = EXTENSION.sub("", name).casefold().replace("\\", "/").split("/")
    return (*(folder for folder in folders if folder not in _KINDS), stem)


class Matcher:
    """Each method gives numbers of `files`, and -1 for a name that matches none."""

    def __init__(self, files: Sequence[str]) -> None:
        self.files = files
        self._exact = {file: number for number, file in enumerate(files)}
        self._endings: dict[tuple[int, bool], dict[Parts, list[int]]] = {}

    @cached_property
    def _paths(self) -> list[Parts]:
        return [_parts(file) for file in self.files]

    @cached_property
    def folders(self) -> set[str]:
        """The name of every folder above an image, in lower case."""
        return {folder for path in self._paths for folder in path[:-1]}

    def knows(self, name: str) -> bool:
        return bool(self._candidates(name))

    def find(self, name: str) -> int:
        """For trying a name out: one that fits several files matches none."""
        numbers = self._candidates(name)
        return numbers[0] if len(numbers) == 1 else -1

    def find_all(self, names: Sequence[str], loosely: bool = True) -> list[int]:
        """A number that lost its leading zeros matches, unless another name matches that file as it is.

        `loosely` also accepts a name under folders that the images are not in, such as a path from
        another machine, when its last part is unique among both the names and the files.
        """
        found = {name: self._only(name, self._candidates(name)) for name in dict.fromkeys(names)}
        lost = [name for name, number in found.items() if number < 0]
        taken = set(found.values())
        stems = Counter(parts[-1] for parts in set(map(_parts, found))) if loosely and lost else Counter()
        for name in lost:
            *above, stem = parts = _parts(name)[-_DEEPEST:]
            if stems[stem] == 1 and len(same := self._ending((stem,))) == 1 and not self.folders & set(above[-1:]):
                found[name] = same[0]
            elif any(map(_WHOLE_NUMBER.fullmatch, parts)):
                numbers = self._ending(tuple(map(without_zeros, parts)), zeros=False)
                found[name] = self._only(name, [number for number in numbers if number not in taken])
        return [found[name] for name in names]

    def find_slices(self, patients: Sequence[str], slices: Sequence[str]) -> list[int]:
        """The file that is numbered so, anywhere in the patient's folder or with the patient's name before it."""
        wanted = {patient.casefold() for patient in patients}
        index = defaultdict(list)
        for number, (*folders, stem) in enumerate(self._paths):
            if numbered := _NUMBERED.fullmatch(stem):
                for owner in wanted.intersection([*folders, numbered[1]]):
                    index[owner, without_zeros(numbered[2])].append(number)
        return [
            self._only(f"{patient}, slice {number}", index.get((patient.casefold(), without_zeros(number)), []))
            for patient, number in zip(patients, slices, strict=True)
        ]

    def _only(self, name: str, numbers: list[int]) -> int:
        if len(numbers) > 1:
            candidates = some(self.files[number] for number in numbers)
            raise UserError(f"The label for '{name}' fits several images: {candidates}. Give its whole path.")
        return numbers[0] if numbers else -1

    def _candidates(self, name: str) -> list[int]:
        if name in self._exact:
            return [self._exact[name]]
        if (original := name.removeprefix(PRELABEL_PICTURES).removesuffix(".png")) in self._exact:
            return [self._exact[original]]
        numbers = next(filter(None, self._readings(_parts(name)[-_DEEPEST:])), [])
        if not numbers and name.endswith(".png") and EXTENSION.search(name.removesuffix(".png")):
            return self._candidates(name.removesuffix(".png"))  # a.dcm.png is a picture of a.dcm, made for a tool
        if len(numbers) < 2:
            return numbers
        last = name.replace("\\", "/").rpartition("/")[2]
        bare = {number: self.files[number].rpartition("/")[2] for number in numbers}
        spelled = [number for number, file in bare.items() if last in (file, EXTENSION.sub("", file))]
        return spelled if len(spelled) == 1 else numbers

    def _readings(self, parts: Parts) -> Iterator[list[int]]:
        """The files that a name could mean, from its likeliest reading down."""
        yield self._ending(parts)
        for depth in range(len(parts) - 1, 0, -1):
            yield [number for number in self._ending(parts[-depth:]) if len(self._paths[number]) == depth]
        *above, stem = parts
        if not above and "_" in stem:
            yield self._ending(tuple(stem.rsplit("_", 1)))  # DeepLesion writes folder/file as folder_file
        yield self._ending((*above, stem.removesuffix("_image")))  # as SIIM's tables have it
        yield self._ending((*above, f"{stem}_0000"))  # nnU-Net's first channel

    def _ending(self, parts: Parts, zeros: bool = True) -> list[int]:
        depth = len(parts)
        if (depth, zeros) not in self._endings:
            index = self._endings[depth, zeros] = {}
            for number, path in enumerate(self._paths):
                ending = path[-depth:] if zeros else tuple(map(without_zeros, path[-depth:]))
                index.setdefault(ending, []).append(number)
        return self._endings[depth, zeros].get(parts, [])
