"""The pixel cache: each image decoded once, mapped and resized, in one file that is memory-mapped."""

import hashlib
import mmap
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from filelock import FileLock

from data_tools.console import track
from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError
from data_tools.files import atomic
from data_tools.parallel import map_on_all_cores
from data_tools.pixels.frame import NotAnImage, Unreadable
from data_tools.pixels.preprocessing import Preprocessing
from data_tools.pixels.read import checksum, read_frames, stamp

_SAVE_EVERY = 20_000  # files


@dataclass(frozen=True)
class PixelCache:
    path: Path
    shape: tuple[int, int, int]
    dtype: type[np.unsignedinteger]
    slots: np.ndarray  # each dataset row's place in the file, or -1

    @property
    def image_bytes(self) -> int:
        return int(np.prod(self.shape)) * np.dtype(self.dtype).itemsize

    def read(self, rows: np.ndarray) -> np.ndarray:
        """`[H, W, C × len(rows)]`. Only one image is mapped at a time, so resident memory stays flat."""
        size, images = self.image_bytes, []
        with self.path.open("rb") as file:
            for slot in self.slots[rows].tolist():
                if slot < 0:
                    raise LookupError("this image was not put in the cache")
                lead = slot * size % mmap.ALLOCATIONGRANULARITY
                with mmap.mmap(file.fileno(), size + lead, access=mmap.ACCESS_READ, offset=slot * size - lead) as view:
                    images.append(np.frombuffer(view, self.dtype, offset=lead).reshape(self.shape).copy())
        return images[0] if len(images) == 1 else np.dstack(images)


def open_cache(dataset: Dataset, preprocessing: Preprocessing, rows: np.ndarray) -> PixelCache:
    """A cache that holds `rows`. Only those that it lacks, or whose file was touched, are decoded."""
    contents = "\0".join([*dataset.images["image_id"].tolist(), *dataset.images["checksum"].tolist()])
    key = hashlib.sha256((preprocessing.model_dump_json() + contents).encode()).hexdigest()[:16]
    width, height = preprocessing.canvas
    path = dataset.path / "cache" / f"{width}x{height}-{key}.pixels"
    path.parent.mkdir(exist_ok=True)
    ledger = path.with_suffix(".npy")  # for each row, its slot and the stamp of its file when decoded

    with FileLock(path.with_suffix(".lock")):
        state = np.load(ledger) if ledger.exists() else np.empty(0, np.int64)
        cache = PixelCache(path, (height, width, preprocessing.channels), preprocessing.dtype, np.empty(0))
        if not state.size or not path.exists() or path.stat().st_size < (state[0].max() + 1) * cache.image_bytes:
            state = np.stack([np.full(len(dataset.images), -1), np.full(len(dataset.images), -1)])
        slots, stamps = state
        cache = PixelCache(path, cache.shape, cache.dtype, slots)

        rows = np.unique(rows)
        files = dataset.files.iloc[rows].tolist()
        root = str(dataset.root)
        now = {file: stamp(f"{root}/{file}") for file in dict.fromkeys(files)}
        stale = rows[stamps[rows] != np.array([now[file] for file in files], np.int64)]
        if len(stale):
            fresh = stale[slots[stale] < 0]
            _check_room(path.parent, len(fresh) * cache.image_bytes)
            slots[fresh] = slots.max() + 1 + np.arange(len(fresh))
            with path.open("ab") as file:
                file.truncate((slots.max() + 1) * cache.image_bytes)
            jobs: dict[tuple[str, str], dict[int, int]] = {}
            members: dict[str, list[int]] = {}
            described = dataset.images[["frame", "checksum"]].assign(file=dataset.files).iloc[stale]
            for row, frame, total, name in described.itertuples():
                jobs.setdefault((name, total), {})[frame] = int(slots[row])
                members.setdefault(name, []).append(row)
            work = partial(_store, dataset.root, preprocessing, path)
            done = track(map_on_all_cores(work, list(jobs.items())), "Filling the cache", len(jobs))
            for count, name in enumerate(done, 1):
                stamps[members[name]] = now[name]
                if count % _SAVE_EVERY == 0 or count == len(jobs):
                    with atomic(ledger) as partial_path, partial_path.open("wb") as file:
                        np.save(file, state)
    return cache


def _check_room(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if needed * 1.05 > free:
        raise UserError(
            f"The pixel cache needs {needed / 1e9:.2f} GB of disk space in {folder}, and {free / 1e9:.2f} GB are "
            "free. Make room (that folder can be deleted at any time), move the dataset, or use a smaller --size."
        )


def _store(root: Path, preprocessing: Preprocessing, path: Path, job: tuple[tuple[str, str], dict[int, int]]) -> str:
    (name, expected), slots = job
    source = root / name
    if not source.is_file() or checksum(source) != expected:
        raise UserError(
            f"{source} has changed or gone since the dataset was prepared, so its labels and leak checks may "
            "not hold. Restore it, or run `detect prepare` again with --overwrite."
        )
    try:
        with path.open("rb+") as file:
            for frame in read_frames(source):
                if (slot := slots.get(-1 if frame.index is None else frame.index)) is not None:
                    pixels = preprocessing(frame)
                    file.seek(slot * pixels.nbytes)
                    file.write(pixels.data)
    except (Unreadable, NotAnImage) as error:
        raise UserError(f"{source}: {error}.") from error
    return name
