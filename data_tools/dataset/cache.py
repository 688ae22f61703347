"""The pixel cache: each image decoded once, mapped and resized, in one file that is memory-mapped."""

import hashlib
import math
import mmap
import os
import secrets
import shutil
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock
from platformdirs import user_cache_path

from data_tools.console import track
from data_tools.dataset.folder import CACHE, Dataset
from data_tools.errors import UserError
from data_tools.files import atomic
from data_tools.parallel import map_on_all_cores
from data_tools.pixels.frame import NotAnImage, Unreadable
from data_tools.pixels.preprocessing import Preprocessing
from data_tools.pixels.read import checksum, read_frames, stamp

_SAVE_EVERY = 20_000  # files
_CHECKED = 32  # images, each time that a cache is opened


@dataclass(frozen=True)
class PixelCache:
    path: Path
    shape: tuple[int, int, int]
    dtype: type[np.unsignedinteger]
    slots: np.ndarray  # each dataset row's place in the file, or -1

    @property
    def image_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def read(self, rows: np.ndarray) -> np.ndarray:
        """`[H, W, C × len(rows)]`. Only one image is mapped at a time, so resident memory stays flat."""
        size = self.image_bytes
        images = []
        with self.path.open("rb") as file:
            for slot in self.slots[rows].tolist():
                if slot < 0:
                    raise LookupError("this image was not put in the cache")
                lead = slot * size % mmap.ALLOCATIONGRANULARITY
                with mmap.mmap(file.fileno(), size + lead, access=mmap.ACCESS_READ, offset=slot * size - lead) as view:
                    images.append(np.frombuffer(view, self.dtype, offset=lead).reshape(self.shape).copy())
        return images[0] if len(images) == 1 else np.dstack(images)


@dataclass(frozen=True)
class _Ledger:
    """What a pixel file holds. Each such file gets a name of its own, so no ledger can vouch for another's pixels."""

    path: Path
    pixels: Path
    slots: np.ndarray
    stamps: np.ndarray  # of each row's file when it was decoded, or -1
    sums: np.ndarray  # the CRC of each row's pixels

    @classmethod
    def open(cls, path: Path, rows: int, image_bytes: int) -> _Ledger:
        with suppress(OSError, ValueError, KeyError, zipfile.BadZipFile), np.load(path) as stored:
            ledger = cls(path, path.with_name(str(stored["pixels"])), stored["slots"], stored["stamps"], stored["sums"])
            if ledger.pixels.stat().st_size >= (ledger.slots.max() + 1) * image_bytes and ledger._holds(image_bytes):
                return ledger
        for orphan in path.parent.glob(f"{path.stem}*.pixels"):
            orphan.unlink()
        return cls(path, path.with_suffix(f".{secrets.token_hex(4)}.pixels"), *np.full((3, rows), -1))

    def _holds(self, image_bytes: int) -> bool:
        """By a sample from end to end: a copy that was cut short may have its full length, and zeros."""
        filled = np.flatnonzero(self.stamps != -1)
        filled = filled[self.slots[filled].argsort()]
        with self.pixels.open("rb") as file:
            for row in filled[np.linspace(0, len(filled) - 1, min(len(filled), _CHECKED), dtype=int)]:
                file.seek(self.slots[row] * image_bytes)
                if zlib.crc32(file.read(image_bytes)) != self.sums[row]:
                    return False
        return True

    def save(self) -> None:
        with self.pixels.open("rb+") as file:
            os.fsync(file.fileno())
        with atomic(self.path) as partial_path, partial_path.open("wb") as file:
            np.savez(file, pixels=self.pixels.name, slots=self.slots, stamps=self.stamps, sums=self.sums)


class _Job(NamedTuple):
    """One file to decode."""

    file: str
    checksum: str
    slots: dict[int, int]  # by frame, which is -1 for a single image
    rows: dict[int, int]


def open_cache(dataset: Dataset, preprocessing: Preprocessing, rows: np.ndarray) -> PixelCache:
    """A cache that holds `rows`. Only those that it lacks, or whose file was touched, are decoded."""
    contents = "\0".join([*dataset.images["image_id"].tolist(), *dataset.images["checksum"].tolist()])
    key = hashlib.sha256((preprocessing.model_dump_json() + contents).encode()).hexdigest()[:16]
    width, height = preprocessing.canvas
    path = _writable_folder(dataset) / f"{width}x{height}-{key}.npz"
    shape = height, width, preprocessing.channels
    image_bytes = math.prod(shape) * np.dtype(preprocessing.dtype).itemsize
    with FileLock(path.with_suffix(".lock")):
        ledger = _Ledger.open(path, len(dataset.images), image_bytes)
        rows = np.unique(rows)
        stamps = _stamps(dataset, rows)
        stale = rows[ledger.stamps[rows] != stamps[rows]]
        if len(stale):
            _allot(ledger, stale[ledger.slots[stale] < 0], image_bytes)
            _fill(ledger, dataset, preprocessing, _jobs(dataset, ledger, stale), stamps)
    return PixelCache(ledger.pixels, shape, preprocessing.dtype, ledger.slots)


def _writable_folder(dataset: Dataset) -> Path:
    """In the dataset or, if that is read-only, among the user's caches."""
    folder = dataset.path / CACHE
    if not os.access(folder if folder.exists() else dataset.path, os.W_OK):
        folder = user_cache_path("detect") / "pixels"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _stamps(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """By row of the dataset, and only right for `rows`."""
    files = dataset.files.iloc[rows].tolist()
    root = str(dataset.root)
    by_file = {file: stamp(f"{root}/{file}") for file in dict.fromkeys(files)}
    stamps = np.zeros(len(dataset.images), np.int64)
    stamps[rows] = [by_file[file] for file in files]
    return stamps


def _allot(ledger: _Ledger, rows: np.ndarray, image_bytes: int) -> None:
    _check_room(ledger.path.parent, len(rows) * image_bytes)
    ledger.slots[rows] = ledger.slots.max() + 1 + np.arange(len(rows))
    with ledger.pixels.open("ab") as file:
        file.truncate((ledger.slots.max() + 1) * image_bytes)


def _jobs(dataset: Dataset, ledger: _Ledger, rows: np.ndarray) -> list[_Job]:
    jobs: dict[str, _Job] = {}
    described = dataset.images[["frame", "checksum"]].assign(file=dataset.files).iloc[rows]
    for row, frame, total, file in described.itertuples():
        job = jobs.setdefault(file, _Job(file, total, {}, {}))
        job.slots[frame] = int(ledger.slots[row])
        job.rows[frame] = row
    return list(jobs.values())


def _fill(
    ledger: _Ledger, dataset: Dataset, preprocessing: Preprocessing, jobs: list[_Job], stamps: np.ndarray
) -> None:
    stored = map_on_all_cores(partial(_store, dataset.root, preprocessing, ledger.pixels), jobs)
    for count, sums in enumerate(track(stored, "Filling the cache", len(jobs)), 1):
        rows = list(sums)
        ledger.stamps[rows] = stamps[rows]
        ledger.sums[rows] = list(sums.values())
        if count % _SAVE_EVERY == 0 or count == len(jobs):
            ledger.save()


def _check_room(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed * 1.05 > free:
        raise UserError(
            f"The pixel cache needs {needed / 1e9:.2f} GB of disk space in {folder}, and {free / 1e9:.2f} GB are "
            "free. Make room (that folder can be deleted at any time), move the dataset, or use a smaller --size."
        )


def _store(root: Path, preprocessing: Preprocessing, path: Path, job: _Job) -> dict[int, int]:
    """The CRC of each row that was written."""
    source = root / job.file
    # In datasets of format 1 each channel's file is an image of its own.
    if not source.is_file() or all(checksum(source, alone) != job.checksum for alone in (False, True)):
        raise UserError(
            f"{source} has changed or gone since the dataset was prepared, so its labels and leak checks may "
            "not hold. Restore it, or run `detect prepare` again with --overwrite."
        )
    sums = {}
    try:
        with path.open("rb+") as file:
            for frame in read_frames(source, whose=False):
                index = -1 if frame.index is None else frame.index
                if index in job.slots:
                    pixels = preprocessing(frame)
                    file.seek(job.slots[index] * pixels.nbytes)
                    file.write(pixels.data)
                    sums[job.rows[index]] = zlib.crc32(pixels.data)
    except (Unreadable, NotAnImage) as error:
        raise UserError(f"{source}: {error}.") from error
    return sums
