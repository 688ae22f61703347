"""From the paths given to `predict` to a stream of model inputs, in bounded memory."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from data_tools.catalogue.files import list_files
from data_tools.catalogue.series import neighbours, place
from data_tools.errors import UserError, some
from data_tools.parallel import ahead, cores
from data_tools.pixels.frame import Frame, NotAnImage, Unreadable
from data_tools.pixels.preprocessing import Preprocessing
from data_tools.pixels.read import decoding, kind_of, read_frames


@dataclass(frozen=True, slots=True)
class File:
    path: str  # absolute
    name: str  # relative to the folder that all inputs share, so no two are alike
    asked_for: bool  # by name, and so not to be skipped quietly


@dataclass(frozen=True)
class Failure:
    image_id: str
    path: str
    reason: str
    group: str = ""  # where the path tells the patient


@dataclass(frozen=True)
class Item:
    """One image, ready for the model."""

    image_id: str
    path: str
    frame: Frame
    pixels: np.ndarray
    series: str = ""
    position: float = np.nan
    group: str = ""


def find_files(inputs: Sequence[str | Path], skip: Collection[Path] = ()) -> list[File]:
    paths = [Path(os.path.abspath(path)) for path in inputs]  # noqa: PTH100 (links keep their own names)
    if missing := [path for path in paths if not path.exists()]:
        raise UserError(f"No such file or folder: {some(missing)}.")
    found: dict[str, bool] = {}
    for path in paths:
        found |= (
            dict.fromkeys((f"{path}/{name}" for name in list_files(path, skip)), False)
            if path.is_dir()
            else {str(path): True}
        )
    if not found:
        raise UserError(f"There is no file in {some(inputs) or 'the input'}.")
    root = os.path.commonpath([path if path.is_dir() else path.parent for path in paths])
    return [File(path, path[len(root) :].replace(os.sep, "/").lstrip("/"), named) for path, named in found.items()]


@dataclass(frozen=True)
class Reader:
    preprocessing: Preprocessing
    slices: int
    series_pattern: str | None
    group_pattern: str | None

    def items(self, files: Sequence[File], pool: Executor, on_file: Callable[[], None]) -> Iterator[Item | Failure]:
        if self.slices == 1:
            yield from self._decoded(files, pool, on_file)
            return
        order, context, refused = self._order(files, pool)
        yield from refused
        yield from _with_neighbours(self._decoded(order, pool, on_file), context)

    def _decoded(self, files: Sequence[File], pool: Executor, on_file: Callable[[], None]) -> Iterator[Item | Failure]:
        def begin(file: File) -> tuple[list[Item | Failure], Iterator[Item | Failure]]:
            rest = self._read(file)  # a volume's later slices are decoded as they are needed
            return list(islice(rest, 2)), rest

        for first, rest in ahead(pool, begin, files, min(cores(), 8) + 1):
            yield from first
            yield from rest
            on_file()

    def _read(self, file: File) -> Iterator[Item | Failure]:
        try:
            for frame in read_frames(Path(file.path)):
                series, position = self._place(file, frame.index, frame.header.series, frame.header.position)
                image_id = file.name if frame.index is None else f"{file.name}#{frame.index}"
                group = self._group(file, image_id) or frame.header.patient or series or file.name
                yield Item(image_id, file.path, frame, self.preprocessing(frame), series, position, group)
        except (Unreadable, NotAnImage) as error:
            if file.asked_for or isinstance(error, Unreadable):
                yield Failure(file.name, file.path, str(error), self._group(file, file.name))

    def _place(self, file: File, index: int | None, series: str, position: float | None) -> tuple[str, float]:
        # A pattern made for the training set may need a folder above the one that was given.
        found = place(file.name, index, series, position, self.series_pattern)
        return found if found[0] else place(file.path, index, series, position, self.series_pattern)

    def _group(self, file: File, image_id: str) -> str:
        if not self.group_pattern or self.group_pattern == "image":
            return file.name if self.group_pattern else ""
        found = re.search(self.group_pattern, image_id) or re.search(self.group_pattern, file.path)
        return found[1] or "" if found else ""

    def _order(self, files: Sequence[File], pool: Executor) -> tuple[list[File], dict[str, list[str]], list[Failure]]:
        """From headers alone: the files in slice order, and each single slice's neighbours."""
        singles, others, refused = [], [], []
        for file, found in zip(files, ahead(pool, self._header, files, 64), strict=True):
            if found is None:
                others.append(file)
            elif found[0]:
                singles.append((*found, file))
            else:
                pattern = f", or a name that fits '{self.series_pattern}'" if self.series_pattern else ""
                reason = f"it has no order, and this model reads neighbouring slices. It needs DICOM positions{pattern}"
                refused.append(Failure(file.name, file.path, reason, self._group(file, file.name)))
        singles.sort(key=lambda single: single[:2])
        rows = neighbours([s[0] for s in singles], [s[1] for s in singles], bool(self.series_pattern))
        context = {
            single[2].name: [singles[row][2].name for row in near] for single, near in zip(singles, rows, strict=True)
        }
        return [single[2] for single in singles] + others, context, refused

    def _header(self, file: File) -> tuple[str, float] | None:
        """None for a volume, which orders itself, and for a file whose reading will say what is wrong with it."""
        path = Path(file.path)
        try:
            with decoding():
                if kind_of(path) == "dicom":
                    from data_tools.pixels.dicom_header import read_headers

                    places = [(h.series, h.position) for h in read_headers(path)]
                    return self._place(file, None, *places[0]) if len(places) == 1 else None
                if kind_of(path) != "picture" and next(read_frames(path)).index is not None:
                    return None
        except (Unreadable, NotAnImage):
            return None
        return self._place(file, None, "", None)


def _with_neighbours(items: Iterable[Item | Failure], context: dict[str, list[str]]) -> Iterator[Item | Failure]:
    """Stack each slice with those around it. A neighbour that failed to decode is a gap."""
    held: list[Item] = []  # a volume's frames, or the last single slices
    previous: Item | None = None

    def flush(following: Item | None) -> Iterator[Item]:
        nonlocal previous
        if held and held[0].frame.index is None:
            near = {item.image_id: item for item in (previous, following) if item}
            yield stack([near.get(name, held[0]) for name in context[held[0].image_id]])
            previous = held[0]
        elif held:
            for rows in neighbours([0] * len(held), [item.position for item in held], False):
                yield stack([held[row] for row in rows])
        held.clear()

    for item in items:
        if isinstance(item, Failure):
            yield item
            continue
        if held and held[0].path != item.path:
            yield from flush(item)
        held.append(item)
    yield from flush(None)


def stack(slices: Sequence[Item]) -> Item:
    return replace(slices[1], pixels=np.dstack([item.pixels for item in slices]))
