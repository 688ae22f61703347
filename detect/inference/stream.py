"""From a catalogue to a stream of model inputs, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from data_tools.catalogue.entry import Entry, Fate, grouped
from data_tools.catalogue.series import neighbours
from data_tools.parallel import ahead, cores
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
    def of(cls, entry: Entry, path: str, frame: Frame, preprocessing: Preprocessing) -> "Item":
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
    for first, rest in ahead(pool, begin, files, min(cores(), _MOST_FILES_AHEAD) + 1):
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


def with_neighbours(items: Iterable[Item], images: Sequence[Entry], upright: bool) -> Iterator[Item]:
    """Each slice stacked between those around it. A neighbour that could not be decoded is a gap."""
    rows = neighbours(
        [(entry.group, entry.series) for entry in images],
        [entry.position for entry in images],
        [entry.numbered for entry in images],
    )
    row_of = {entry: row for row, entry in enumerate(images)}
    held: dict[Entry, Item] = {}
    done: set[Entry] = set()

    def around(entry: Entry) -> list[Entry]:
        near = [images[row] for row in rows[row_of[entry]]]
        # A run that was not trained on upright slices saw them in the order of each file's own normal.
        return near[::-1] if not upright and Turn.parse(entry.header.turn).reverse else near

    def finish(ready: list[Entry]) -> Iterator[Item]:
        for entry in ready:
            item = held[entry]
            yield replace(item, pixels=cv2.merge([held.get(near, item).pixels for near in around(entry)]))
            done.add(entry)
        for entry in [entry for entry in held if all(near in done or _failed(near) for near in around(entry))]:
            del held[entry]

    for item in items:
        held[item.entry] = item
        waiting = (entry for entry in held if entry not in done)
        yield from finish([entry for entry in waiting if all(near in held or _failed(near) for near in around(entry))])
    yield from finish([entry for entry in held if entry not in done])


def _failed(entry: Entry) -> bool:
    return entry.fate is Fate.FAILED
