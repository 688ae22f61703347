"""Decoding every file once, to learn its size, patient and fingerprints, or that it is unreadable."""

import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import pandas as pd

from data_tools.console import track
from data_tools.files import atomic
from data_tools.parallel import map_on_all_cores
from data_tools.pixels.fingerprint import SKETCH_BYTES, pixel_hash, sketch
from data_tools.pixels.frame import Frame, NotAnImage, Unreadable
from data_tools.pixels.read import checksum, read_frames, stamp

_FIELDS: dict[str, Any] = {
    "file": "", "stamp": 0, "problem": "", "is_image": True, "checksum": "", "frame": -1, "width": 0,
    "height": 0, "channels": 0, "units": "", "patient": "", "series": "", "position": np.nan,
    "turn": "", "pixel_hash": "", "sketch": b"",
}  # fmt: skip
_WORTH_KEEPING = 1.0  # seconds of decoding


def scan(root: Path, files: list[str], memo: Path) -> pd.DataFrame:
    """A row for each frame, and one with a `problem` for each other file, in the order of `files`.

    `memo` keeps the rows, so that a second run decodes only the files that changed.
    """
    stamps = pd.Series([stamp(f"{root}/{file}") for file in files], files, dtype="int64")
    known = _recall(memo)
    known = known[known["stamp"].to_numpy() == stamps.reindex(known["file"], fill_value=0).to_numpy()]
    pending = stamps[~stamps.index.isin(known["file"])]
    started = monotonic()
    results = map_on_all_cores(partial(_scan_file, root), list(pending.items()))
    rows = [row for found in track(results, "Reading images", len(pending)) for row in found]
    table = pd.DataFrame(rows, columns=list(_FIELDS))
    if len(known):
        table = pd.concat([known, table]) if rows else known
        table = table.iloc[np.argsort(stamps.index.get_indexer(table["file"]), kind="stable")]
    if monotonic() - started > _WORTH_KEEPING and rows:
        _remember(memo, table[table["problem"] == ""])
    return table.reset_index(drop=True)


def _scan_file(root: Path, job: tuple[Any, int]) -> list[tuple[Any, ...]]:
    base = _FIELDS | {"file": job[0], "stamp": job[1]}
    try:
        rows = [base | _describe(frame) for frame in read_frames(root / job[0])]
        total = checksum(root / job[0])
        rows = [row | {"checksum": total} for row in rows]
    except (NotAnImage, Unreadable, OSError) as error:
        rows = [base | {"problem": str(error), "is_image": not isinstance(error, NotAnImage)}]
    return [tuple(row.values()) for row in rows]


def _describe(frame: Frame) -> dict[str, Any]:
    pixels = frame.pixels
    channels = pixels.shape[2]
    if channels == 3:
        sample = pixels[:: max(1, len(pixels) // 128), :: max(1, pixels.shape[1] // 128)].astype(np.float32)
        tinted = np.ptp(sample, axis=2) > 0.04 * np.ptp(sample)
        channels = 3 if tinted.mean() > 0.001 else 1
    return {
        "frame": -1 if frame.index is None else frame.index,
        "width": frame.size[0],
        "height": frame.size[1],
        "channels": channels,
        "units": frame.units,
        "patient": frame.header.patient,
        "series": frame.header.series,
        "position": np.nan if frame.header.position is None else frame.header.position,
        "turn": frame.header.turn,
        "pixel_hash": pixel_hash(frame),
        "sketch": sketch(frame),
    }


def sketches(table: pd.DataFrame) -> np.ndarray:
    return np.frombuffer(b"".join(table["sketch"].tolist()), np.uint8).reshape(len(table), SKETCH_BYTES)


def _remember(memo: Path, table: pd.DataFrame) -> None:
    arrays: dict[str, Any] = {"sketch": sketches(table)}
    for name, default in _FIELDS.items():
        if isinstance(default, str):
            arrays[name] = np.frombuffer("\0".join(table[name].tolist()).encode(errors="surrogatepass"), np.uint8)
        elif name not in arrays:
            arrays[name] = table[name].to_numpy(type(default))
    memo.parent.mkdir(parents=True, exist_ok=True)
    with atomic(memo) as partial_path, partial_path.open("wb") as file:
        np.savez(file, *(arrays[name] for name in _FIELDS))


def _recall(memo: Path) -> pd.DataFrame:
    with suppress(OSError, ValueError, KeyError, zipfile.BadZipFile), np.load(memo) as arrays:
        columns = dict(zip(_FIELDS, arrays.values(), strict=True))
        columns["sketch"] = [row.tobytes() for row in columns["sketch"]]
        for name, default in _FIELDS.items():
            if isinstance(default, str):
                columns[name] = columns[name].tobytes().decode(errors="surrogatepass").split("\0")
        return pd.DataFrame(columns)
    return pd.DataFrame(columns=list(_FIELDS))
