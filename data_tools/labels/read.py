"""Giving each label file to the reader of its format, and accounting for those that have none."""

import csv
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from data_tools.catalogue.names import shape_of
from data_tools.errors import UserError, some
from data_tools.labels.formats import FORMATS
from data_tools.labels.formats.table import TABLE
from data_tools.labels.label_file import Context, Format, LabelFile
from data_tools.labels.source import Row, Source, make_rows
from data_tools.labels.splits import SPLIT_WORDS
from data_tools.labels.tabular.columns import header_keys
from data_tools.pixels.frame import Unreadable
from data_tools.pixels.read import EXTENSION
from data_tools.tables import OLD_WORKBOOKS, missing_header

_MALFORMED = (
    Unreadable,
    LookupError,
    TypeError,
    AttributeError,
    ValueError,
    OverflowError,
    RecursionError,
    OSError,
    csv.Error,
)
_SUFFIXES = {suffix for kind in FORMATS for suffix in kind.suffixes}


@dataclass
class Reading:
    """What came of the files of one folder."""

    sources: list[Source] = field(default_factory=list)
    unrecognised: list[LabelFile] = field(default_factory=list)


def read_file(path: Path, context: Context) -> Source | None:
    """A file that the user named; None for a picture, which is a mask. Other unknown files are tried as tables."""
    place = place_of(path.parent, context)
    file = LabelFile(path, namesake=place + path.stem, folder=place, context=context, chosen=True)
    kind = _format_of(file)
    if kind is None and EXTENSION.search(path.name):
        return None
    if kind is None and (file.suffix in _SUFFIXES or not TABLE.recognises(file)):
        raise unrecognised(file)
    return _source(path, kind or TABLE, _rows(kind or TABLE, file), None)


def _format_of(file: LabelFile) -> Format | None:
    return next((kind for kind in FORMATS if file.suffix in kind.suffixes and kind.recognises(file)), None)


def read_files(folder: Path, files: Sequence[str], context: Context) -> Reading:
    """`files` are under `folder`. With the setting `label_format`, those of other formats are left alone."""
    reading = Reading()
    gathered: dict[Format, list[Row]] = defaultdict(list)
    paths: dict[Format, list[Path]] = defaultdict(list)
    place = place_of(folder, context)
    wanted = context.settings.label_format
    suffixes = {suffix for kind in FORMATS if wanted in (None, kind.name) for suffix in kind.suffixes}
    for name in files:
        inner = name[: name.rfind("/") + 1]
        file = LabelFile(folder / name, namesake=place + name.rpartition(".")[0], folder=place + inner, context=context)
        kind = _format_of(file) if file.suffix in suffixes and file.suffix not in OLD_WORKBOOKS else None
        if wanted and not EXTENSION.search(name) and (kind.name != wanted if kind else file.suffix not in suffixes):
            context.notes.add("label files passed over", [file.path], "label_format names another format")
        elif kind is None:  # a fresh one, which holds no content
            reading.unrecognised.append(replace(file))
        elif kind.per_image:
            gathered[kind] += _rows(kind, file)
            paths[kind].append(file.path.parent)
        else:
            reading.sources.append(_source(file.path, kind, _rows(kind, file), folder))
    for kind, rows in gathered.items():
        home = Path(os.path.commonpath(set(paths[kind])))
        _refuse_damaged(kind, [file for file in reading.unrecognised if file.path.is_relative_to(home)])
        source = _source(home, kind, rows, folder)
        source.rows["name"] = without_own_folders(source.rows["name"].tolist(), context)
        reading.sources.append(source)
    return reading


def _rows(kind: Format, file: LabelFile) -> list[Row] | pd.DataFrame:
    try:
        rows = kind.read(file)
        return rows if isinstance(rows, pd.DataFrame) else list(rows)
    except _MALFORMED as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UserError(f"{file.path}: cannot be read as {kind.title} ({cause}). It needs {kind.needs}.") from error


def _source(path: Path, kind: Format, data: list[Row] | pd.DataFrame, found_in: Path | None) -> Source:
    rows = make_rows(data)
    if (nameless := (rows["name"] == "") & (rows["patient"] == "")).any():
        raise UserError(f"{rows['where'][nameless].iloc[0]}: it names no image. Fill that in, or delete the entry.")
    rows = kind.finish(rows) if kind.finish else rows
    return Source(path, kind.name, rows, absent_is_negative=kind.absent_is_negative, found_in=found_in)


def place_of(folder: Path, context: Context) -> str:
    """Where a folder of labels lies among the images' folders. Elsewhere, only a split's name carries over."""
    folder = folder.resolve()
    root = context.root.resolve()
    if folder.is_relative_to(root):
        parts = folder.relative_to(root).parts
    else:
        parts = tuple(
            part for part in folder.parts[-2:] if part.casefold() in SPLIT_WORDS.keys() & context.matcher.folders
        )
    return "".join(f"{part}/" for part in parts)


def without_own_folders(names: list[str], context: Context) -> list[str]:
    """Names without the folders that they all start with and no image is in, such as yolo/.

    One that is numbered like an image's folder stays, since it may be a patient whose images are absent.
    """
    common = os.path.commonprefix([name.split("/")[:-1] for name in set(names)])
    shapes = set(map(shape_of, context.matcher.folders))
    kept = [part for part in common if shape_of(part.casefold()) in shapes]
    return ["/".join([*kept, *name.split("/")[len(common) :]]) for name in names]


def _refuse_damaged(kind: Format, others: list[LabelFile]) -> None:
    """Among files of a format with one for each image, an odd one is damaged, and not something else."""
    for file in others:
        if file.suffix in kind.suffixes and file.context.matcher.knows(file.path.stem):
            _rows(kind, file)  # for the message that names the line
            raise UserError(f"{file.path}: not {kind.title}, like the files beside it. It needs {kind.needs}.")


def unrecognised(file: LabelFile) -> UserError:
    kinds = [kind for kind in FORMATS if file.suffix in kind.suffixes]
    if not kinds or TABLE in kinds:
        return missing_header(file.path, header_keys(file.context.settings))
    titles = some(kind.title for kind in kinds)
    return UserError(f"{file.path}: not {titles}. As {kinds[0].title}, it needs {kinds[0].needs}.")
