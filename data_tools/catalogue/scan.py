"""Decoding every file once, to learn its header, size and fingerprints, or that it is unreadable."""

import zipfile
from contextlib import suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import pandas as pd

from data_tools.catalogue.entry import Entry, Fate
from data_tools.catalogue.files import later_channels
from data_tools.console import track
from data_tools.files import atomic
from data_tools.parallel import map_on_all_cores
from data_tools.pixels.fingerprint import SKETCH_BYTES, pixel_hash, sketch
from data_tools.pixels.frame import Frame, NotAnImage, Unreadable
from data_tools.pixels.header import Header
from data_tools.pixels.read import checksum, read_frames, stamp

_HEADER = {field.name: np.nan if field.default is None else field.default for field in fields(Header)}
COLUMNS: dict[str, Any] = {
    "file": "",
    "stamp": 0,
    "fate": str(Fate.IMAGE),
    "reason": "",
    **_HEADER,
    "checksum": "",
    "width": 0,
    "height": 0,
    "channels": 0,
    "units": "",
    "pixel_hash": "",
    "sketch": b"",
}
_MEMO_VERSION = f"3 {SKETCH_BYTES} {' '.join(COLUMNS)}"  # raise the number when a column changes its meaning
_WORTH_KEEPING = 1.0  # seconds of decoding
_TINT = 0.04  # of an image's range: channels that differ by less are grey with JPEG's errors
_TINTED_SHARE = 0.001  # of the pixels, from which an image has colour


def scan(root: Path, files: list[str], memo: Path) -> pd.DataFrame:
    """COLUMNS, with a row for each frame and one for each other file, in the order of `files`.

    `memo` keeps the rows, so that a second run decodes only the files that changed.
    """
    joined = later_channels(root, files)
    files = [file for file in files if file not in joined]
    stamps = pd.Series([stamp(f"{root}/{file}") for file in files], files, dtype="int64")
    known = _recall(memo)
    known = known[known["stamp"].to_numpy() == stamps.reindex(known["file"], fill_value=0).to_numpy()]
    pending = stamps[~stamps.index.isin(known["file"])]
    started = monotonic()
    results = map_on_all_cores(partial(_scan_file, root), list(pending.items()))
    rows = [row for found in track(results, "Reading images", len(pending)) for row in found]
    table = pd.DataFrame(rows, columns=list(COLUMNS))
    if len(known):
        table = pd.concat([known, table]) if rows else known
        table = table.iloc[np.argsort(stamps.index.get_indexer(table["file"]), kind="stable")]
    if monotonic() - started > _WORTH_KEEPING and rows:
        _remember(memo, table[table["fate"] == Fate.IMAGE])
    return table.reset_index(drop=True)


def entries_of(scanned: pd.DataFrame) -> list[Entry]:
    def values(name: str) -> list[Any]:
        cells = scanned[name].tolist()
        if _HEADER[name] is not np.nan:
            return cells
        kind = float if name == "position" else int
        return [None if cell != cell else kind(cell) for cell in cells]

    headers = map(Header, *map(values, _HEADER), strict=True)
    fates = map({str(fate): fate for fate in Fate}.__getitem__, scanned["fate"].tolist())
    return list(map(Entry, scanned["file"].tolist(), headers, fates, scanned["reason"].tolist(), strict=True))


def sketches(table: pd.DataFrame) -> np.ndarray:
    return np.frombuffer(b"".join(table["sketch"].tolist()), np.uint8).reshape(len(table), SKETCH_BYTES)


def _scan_file(root: Path, job: tuple[Any, int]) -> list[tuple[Any, ...]]:
    file, stamped = job
    base = COLUMNS | {"file": file, "stamp": stamped}
    try:
        rows = [_describe(frame) for frame in read_frames(root / file)]
        base["checksum"] = checksum(root / file)
    except (NotAnImage, Unreadable, OSError) as error:
        entry = Entry.of_problem(root, file, error)
        rows = [_header_cells(entry.header) | {"fate": str(entry.fate), "reason": entry.reason}]
    return [tuple((base | row).values()) for row in rows]


def _header_cells(header: Header) -> dict[str, Any]:
    return {name: value for name in _HEADER if (value := getattr(header, name)) is not None}


def _describe(frame: Frame) -> dict[str, Any]:
    return {
        **_header_cells(frame.header),
        "width": frame.size[0],
        "height": frame.size[1],
        "channels": _distinct_channels(frame.pixels),
        "units": frame.units,
        "pixel_hash": pixel_hash(frame),
        "sketch": sketch(frame),
    }


def _distinct_channels(pixels: np.ndarray) -> int:
    """1 for grey that was saved as RGB."""
    if pixels.shape[2] != 3:
        return pixels.shape[2]
    sample = pixels[:: max(1, len(pixels) // 128), :: max(1, pixels.shape[1] // 128)].astype(np.float32)
    tinted = np.ptp(sample, axis=2) > _TINT * np.ptp(sample)
    return 3 if tinted.mean() > _TINTED_SHARE else 1


def _remember(memo: Path, table: pd.DataFrame) -> None:
    arrays: dict[str, Any] = {"version": np.array(_MEMO_VERSION), "sketch": sketches(table)}
    for name, default in COLUMNS.items():
        if isinstance(default, str):
            arrays[f"{name}_"] = np.frombuffer("\0".join(table[name].tolist()).encode(errors="surrogatepass"), np.uint8)
        elif name != "sketch":
            arrays[f"{name}_"] = table[name].to_numpy(type(default))
    memo.parent.mkdir(parents=True, exist_ok=True)
    with atomic(memo) as partial_path, partial_path.open("wb") as file:
        np.savez(file, **arrays)  # the `_` keeps `file` apart from savez's own argument


def _recall(memo: Path) -> pd.DataFrame:
    with suppress(OSError, ValueError, KeyError, zipfile.BadZipFile), np.load(memo) as arrays:
        if arrays["version"] == _MEMO_VERSION:
            columns = {name: arrays[f"{name}_"] for name in COLUMNS if name != "sketch"}
            for name in [name for name, default in COLUMNS.items() if isinstance(default, str)]:
                columns[name] = columns[name].tobytes().decode(errors="surrogatepass").split("\0")
            return pd.DataFrame(columns | {"sketch": [row.tobytes() for row in arrays["sketch"]]})
    return pd.DataFrame(columns=list(COLUMNS))
