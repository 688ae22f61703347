"""A dataset's pictures inside a page, within limits that keep the page quick to make and small enough to send."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError
from data_tools.parallel import ahead, cores
from data_tools.pixels.drawing import encode, shrink, window_names, windows_of
from data_tools.pixels.frame import Frame, Unreadable
from data_tools.pixels.geometry import Size
from data_tools.pixels.preprocessing import Preprocessing
from detect.report.page import data_uri
from detect.report.viewer.content import Coded, PictureSet

_QUALITY = 80  # of JPEG
_BYTES_A_PIXEL = 0.12  # about what a radiograph then takes, in base64
_FINE_QUALITY = 92  # where there is room,
_FINE_COST = 2  # as it takes about twice as much
_LEAST_SIDE = 384  # below it, a small finding cannot be judged
_MOST_SIDE = 1600
_MEGABYTE = 10**6
_MOST_THREADS = 8  # each may hold a decoded volume


@dataclass(frozen=True)
class Limits:
    megabytes: int
    images: int
    megapixels: int  # decoded, where one slice of a volume costs the whole volume

    def __str__(self) -> str:
        return f"{self.images:,} images, {self.megabytes} MB of pictures or {self.megapixels:,} megapixels read"


@dataclass(frozen=True)
class Embedded:
    """The pictures, and what the page says of them."""

    pictures: PictureSet
    count: int
    megabytes: float
    side: int | None  # the size that larger pictures were reduced to, if any was
    lacking: int  # listed images without a picture
    limits: Limits


@dataclass(frozen=True)
class _Encoded:
    row: int
    size: Size = (0, 0)
    uris: Sequence[str] = ()  # one for each window
    absent: str = ""


def embed(
    dataset: Dataset,
    images: pd.DataFrame,
    preprocessing: Preprocessing,
    limits: Limits,
    listed: np.ndarray,
    context: Sequence[int] = (),
) -> Embedded:
    """Pictures for the `listed` rows of `images`, in their order, and then for `context` while there is room."""
    windows = window_names(preprocessing)
    pixels_each = limits.megabytes * _MEGABYTE / _BYTES_A_PIXEL / len(windows) / max(1, len(listed))
    side = int(np.clip(np.sqrt(pixels_each), _LEAST_SIDE, _MOST_SIDE))
    pixels = images["width"] * images["height"]
    quality = _FINE_QUALITY if pixels.clip(upper=side**2).mean() * _FINE_COST <= pixels_each else _QUALITY
    about = images[["width", "height"]].assign(heat=False, absent="This page embeds only the images that it lists.")
    wanted = pd.unique(np.append(listed, np.array(context, int)))
    about.loc[wanted, "absent"] = f"It is past this page's limit of {limits}."

    stems = [""] * len(images)
    uris: dict[str, str] = {}
    spent = 0
    reader = _Reader(dataset, images, preprocessing, side, quality)
    for found in reader.encoded(wanted[: limits.images], len(listed), limits.megapixels):
        cost = sum(map(len, found.uris))
        if spent + cost > limits.megabytes * _MEGABYTE:
            break
        spent += cost
        about.loc[found.row, "absent"] = found.absent
        if found.uris:
            about.loc[found.row, ["width", "height"]] = found.size
            stems[found.row] = str(found.row)
            uris |= {f"{found.row}-{number}.jpg": uri for number, uri in enumerate(found.uris)}
    pictured = about[about["absent"] == ""]
    return Embedded(
        pictures=PictureSet(windows, stems, Coded.of(about), uris),
        count=len(pictured),
        megabytes=spent / _MEGABYTE,
        side=side if (pictured[["width", "height"]] > side).any(axis=None) else None,
        lacking=sum(not stems[row] for row in listed),
        limits=limits,
    )


@dataclass(frozen=True)
class _Reader:
    dataset: Dataset
    images: pd.DataFrame
    preprocessing: Preprocessing
    side: int
    quality: int

    def encoded(self, rows: np.ndarray, listed: int, megapixels: int) -> Iterator[_Encoded]:
        """Each file is read once. The first `listed` rows come before any of the others."""
        try:
            source = replace(self.dataset, roots=[str(self.dataset.root)], images=self.images)
        except UserError:  # saved predictions can be compared far from the images
            yield from (_Encoded(row, absent="The dataset's images were not found.") for row in rows)
            return
        first = set(rows[:listed].tolist())
        later: list[_Encoded] = []
        threads = min(cores(), _MOST_THREADS)
        files = self._affordable(source, rows, megapixels)
        with ThreadPoolExecutor(threads) as pool:
            for of_file in ahead(pool, lambda members: self._read(source, members), files, threads + 1):
                yield from (found for found in of_file if found.row in first)
                later += [found for found in of_file if found.row not in first]
        yield from later

    def _affordable(self, source: Dataset, rows: np.ndarray, megapixels: int) -> Iterator[list[int]]:
        """The rows of each file, until that many pixels have been read."""
        frames_of = self.dataset.files[self.dataset.images["frame"] >= 0].value_counts()
        pixels = (self.images["width"] * self.images["height"]).to_numpy()
        read = 0
        for file, members in pd.Series(rows).groupby(source.files.to_numpy()[rows], sort=False):
            if read > megapixels * 10**6:
                return
            read += pixels[members.iloc[0]] * frames_of.get(file, 1)
            yield members.tolist()

    def _read(self, source: Dataset, rows: list[int]) -> list[_Encoded]:
        try:
            return [self._encode(row, frame) for row, frame in source.frames(rows)]
        except UserError:  # its words hold the path on this machine, which a page that is sent must not
            return [_Encoded(row, absent="Its file is missing or damaged.") for row in rows]

    def _encode(self, row: int, frame: Frame) -> _Encoded:
        try:
            windows = windows_of(self.preprocessing, frame)
        except Unreadable as error:
            return _Encoded(row, absent=f"It cannot be shown as the others are: {error}.")
        options = (cv2.IMWRITE_JPEG_QUALITY, self.quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1)
        uris = [data_uri("jpeg", encode(shrink(window, self.side), ".jpg", options)) for window in windows]
        return _Encoded(row, frame.size, uris)


def taking_turns(lists: Sequence[np.ndarray]) -> np.ndarray:
    """The rows of all lists, each once: every list's first, then every list's second, and so on."""
    if not lists:
        return np.empty(0, int)
    places = np.concatenate([np.arange(len(rows)) for rows in lists])
    return pd.unique(np.concatenate(lists)[np.argsort(places, kind="stable")])
