"""Decoding chosen rows of a table of images, each file once."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from data_tools.errors import UserError
from data_tools.pixels.frame import Frame, NotAnImage, Unreadable
from data_tools.pixels.read import read_frames


@dataclass(frozen=True)
class Wanted:
    file: str
    row_of: dict[int, int]  # by frame


def by_file(files: pd.Series, frames: pd.Series, rows: list[int]) -> list[Wanted]:
    wanted: dict[str, dict[int, int]] = {}
    for row, file, frame in zip(rows, files.iloc[rows], frames.iloc[rows], strict=True):
        wanted.setdefault(file, {})[frame] = row
    return [Wanted(file, row_of) for file, row_of in wanted.items()]


def decode(root: Path, wanted: Wanted) -> Iterator[tuple[int, Frame]]:
    waiting = dict(wanted.row_of)
    try:
        for frame in read_frames(root / wanted.file):
            if (index := -1 if frame.index is None else frame.index) in waiting:
                yield waiting.pop(index), frame
            if not waiting:
                break
    except (Unreadable, NotAnImage) as error:
        raise UserError(f"{root / wanted.file}: {error}. Run `detect prepare` again.") from error
