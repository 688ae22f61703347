"""The catalogue of files that are about to be streamed: from their headers, with next to no decoding."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from data_tools.catalogue.catalogue import Catalogue, Hints
from data_tools.catalogue.entry import Entry, Fate
from data_tools.catalogue.files import later_channels
from data_tools.catalogue.masks import find_masks
from data_tools.parallel import map_on_all_cores
from data_tools.pixels.fingerprint import pixel_hash
from data_tools.pixels.frame import NotAnImage, Unreadable
from data_tools.pixels.read import read_frames, read_headers

_WORTH_PROCESSES = 300  # files; fewer are done before a process has forked


def survey(root: Path, files: Sequence[str], hints: Hints, join_channels: bool = True) -> Catalogue:
    masks = find_masks(root, files)
    joined = later_channels(root, files) if join_channels else ()
    others = [file for file in files if file not in masks and file not in joined]
    spread = map_on_all_cores if len(others) > _WORTH_PROCESSES else map
    entries = [entry for found in spread(partial(_entries, root), others) for entry in found]
    entries += [Entry(file, fate=Fate.MASK, reason="it is a mask") for file in masks]
    return Catalogue.of(entries, hints, lambda asked: [_pixel_hash(root, entry) for entry in asked])


def _entries(root: Path, file: str) -> list[Entry]:
    try:
        return [Entry(file, header) for header in read_headers(root / file)]
    except (NotAnImage, Unreadable) as error:
        return [Entry.of_problem(root, file, error)]


def _pixel_hash(root: Path, entry: Entry) -> str | None:
    try:
        return pixel_hash(next(read_frames(root / entry.file)))
    except (NotAnImage, Unreadable) as error:
        entry.set_aside(Fate.FAILED, str(error))
        return None
