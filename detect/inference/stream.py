"""From a catalogue to a stream of model inputs, in bounded memory."""

from collections.abc import Container, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from data_tools.catalogue.entry import Entry, Fate, grouped
from data_tools.catalogue.series import neighbours
from data_tools.parallel import cores
from data_tools.pixels.frame import Frame, NotAnImage, Unreadable
from data_tools.pixels.geometry import Placement, Turn
from data_tools.pixels.preprocessing import Preprocessing
from data_tools.pixels.read import read_frames

_MOST_FILES_AHEAD = 8  # each may be a whole volume


@dataclass(frozen=True)
class Failure:
    image_id: str
    path: str
    reason: str
    group: str = ""  # where something tells the patient


@dataclass(frozen=True)
class Item:
    """One image, ready for the model."""

    entry: Entry
    path: str
    frame: Frame
    pixels: np.ndarray
    placement: Placement

    @classmethod
    def of(cls, entry: Entry, path: str, frame: Frame, preprocessing: Preprocessing) -> Item:
        return cls(entry, path, frame, preprocessing(frame), preprocessing.placement(frame.size, frame.header.turn))

    @property
    def image_id(self) -> str:
        return self.entry.image_id


def decoded(root: Path, images: Sequence[Entry], preprocessing: Preprocessing, pool: Executor) -> Iterator[Item]:
    """An entry that gives no item has its fate changed to FAILED."""

    def begin(frames: list[Entry]) -> tuple[list[Item], Iterator[Item]]:
        rest = _read(root, frames, preprocessing)  # a volume's later slices are decoded as they are needed
        return list(islice(rest, 2)), rest

    files = grouped(images, lambda entry: entry.file).values()
    for first, rest in pool.map(begin, files, buffersize=min(cores(), _MOST_FILES_AHEAD)):
        yield from first
        yield from rest


def _read(root: Path, entries: list[Entry], preprocessing: Preprocessing) -> Iterator[Item]:
    path = root / entries[0].file
    waiting = {entry.header.index: entry for entry in entries}
    reason = "it changed while it was being read"
    try:
        for frame in read_frames(path, whose=False):
            if entry := waiting.get(frame.index):
                item = Item.of(entry, str(path), frame, preprocessing)
                del waiting[frame.index]
                yield item
    except (Unreadable, NotAnImage) as error:
        reason = str(error)
    for entry in waiting.values():
        entry.set_aside(Fate.FAILED, reason)


def in_slice_order(images: Sequence[Entry]) -> list[Entry]:
    """So that only a few slices wait for their neighbours. A volume is decoded in its own order in any case."""
    series = grouped(images, lambda entry: entry.series).values()
    return [entry for slices in series for entry in sorted(slices, key=lambda entry: entry.position)]


class Neighbourhoods[T]:
    """Holds something of each slice until its neighbours' have come. One that could not be decoded is a gap.

    Each slice's is given once, as the middle of three, and stands in for a neighbour that it lacks.
    """

    def __init__(self, images: Sequence[Entry]) -> None:
        rows = neighbours(
            [(entry.group, entry.series) for entry in images],
            [entry.position for entry in images],
            [entry.numbered for entry in images],
        )
        self._images = images
        self._rows = dict(zip(images, rows, strict=True))
        self._held: dict[Entry, T] = {}
        self._done: set[Entry] = set()

    def add(self, entry: Entry, value: T) -> list[list[T]]:
        """Gives those that are now complete."""
        self._held[entry] = value
        return self._finish([entry for entry in self._waiting() if self._all_around(entry, self._held)])

    def rest(self) -> list[list[T]]:
        return self._finish(self._waiting())

    def _waiting(self) -> list[Entry]:
        return [entry for entry in self._held if entry not in self._done]

    def _around(self, entry: Entry) -> list[Entry]:
        return [self._images[row] for row in self._rows[entry].tolist()]

    def _all_around(self, entry: Entry, among: Container[Entry]) -> bool:
        return all(near in among or _failed(near) for near in self._around(entry))

    def _finish(self, ready: list[Entry]) -> list[list[T]]:
        held = self._held
        finished = [[held.get(near, held[entry]) for near in self._around(entry)] for entry in ready]
        self._done.update(ready)
        for entry in [entry for entry in held if self._all_around(entry, self._done)]:
            del held[entry]
        return finished


def with_neighbours(items: Iterable[Item], images: Sequence[Entry], upright: bool) -> Iterator[Item]:
    """Each slice stacked between those around it."""

    def stacked(around: list[Item]) -> Item:
        _, item, _ = around
        # A run that was not trained on upright slices saw them in the order of each file's own normal.
        if not upright and Turn.parse(item.entry.header.turn).reverse:
            around = around[::-1]
        return replace(item, pixels=cv2.merge([near.pixels for near in around]))

    neighbourhoods: Neighbourhoods[Item] = Neighbourhoods(images)
    for item in items:
        yield from map(stacked, neighbourhoods.add(item.entry, item))
    yield from map(stacked, neighbourhoods.rest())


def _failed(entry: Entry) -> bool:
    return entry.fate is Fate.FAILED
