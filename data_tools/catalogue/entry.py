"""One line of the catalogue."""

import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from data_tools.pixels.frame import NotAnImage, Unreadable, Unrecognised
from data_tools.pixels.header import Header
from data_tools.pixels.read import damaged_header


class Fate(StrEnum):
    IMAGE = "image"
    FAILED = "failed"  # an image that cannot be read, so that its patient is incomplete
    UNRECOGNISED = "unrecognised"  # until the catalogue has made it one of the others
    OTHER = "other"
    MASK = "mask"
    SCOUT = "scout"
    COPY = "copy"  # of a slice that its series already has


@dataclass(slots=True, eq=False)
class Entry:
    """An image, or a file that gives none."""

    file: str
    header: Header = Header()
    fate: Fate = Fate.IMAGE
    reason: str = ""  # for any other fate; a copy's is the `image_id` of the slice that is used
    patient_id: str = ""  # the header's, unless that is a placeholder
    person: str = ""  # the same, but different for two people of one ID
    group: str = ""  # the patient, as far as paths and headers tell
    series: str = ""  # empty for an image that has no order
    position: float = math.nan
    numbered: bool = False  # the position is a slice number, and not a distance
    place: float = math.nan  # how far along its series it lies, where a model asks for that

    @classmethod
    def of_problem(cls, root: Path, file: str, error: NotAnImage | Unreadable | OSError) -> Entry:
        if isinstance(error, NotAnImage):
            return cls(
                file, fate=Fate.UNRECOGNISED if isinstance(error, Unrecognised) else Fate.OTHER, reason=str(error)
            )
        return cls(file, damaged_header(root / file), Fate.FAILED, str(error))

    def set_aside(self, fate: Fate, reason: str) -> None:
        self.fate = fate
        self.reason = reason

    @property
    def image_id(self) -> str:
        return self.file if self.header.index is None else f"{self.file}#{self.header.index}"


def grouped[K: Hashable](entries: Iterable[Entry], key: Callable[[Entry], K]) -> dict[K, list[Entry]]:
    groups: dict[K, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(key(entry), []).append(entry)
    return groups
