"""A dataset's pictures inside a page, within limits that keep the page quick to make and small enough to send."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError
from data_tools.parallel import cores
from data_tools.pixels.drawing import View, shrink, window_names, windows_of
from data_tools.pixels.encoding import jpeg_bytes
from data_tools.pixels.frame import Frame, Unreadable
from data_tools.pixels.geometry import Size
from data_tools.pixels.preprocessing import Preprocessing
from detect.report.page import data_uri
from detect.report.viewer.content import Coded, Layout, PictureSet

_FINE_QUALITY = 92  # of JPEG, where there is room
_QUALITY = 80  # below it, a smaller picture looks better than a coarser one
_LEAST_QUALITY = 65  # for a picture that is too large even at its least size
_SHRINK_MARGIN = 0.95  # a smaller picture takes more bytes for each pixel
_LEAST_SIDE = 384  # below it, a small finding cannot be judged
_MOST_SIDE = 1600
_CONTEXT = 2  # slices on each side of a listed one: enough to tell a lesion from a vessel or a partial volume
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
    reduced: int  # how many of them have fewer pixels than their image
    lacking: int  # listed images without a picture
    limits: Limits


@dataclass(frozen=True)
class _Encoded:
    row: int
    size: Size = (0, 0)
    uris: Sequence[str] = ()  # one for each window
    reduced: bool = False
    view: View = View()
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
    share = limits.megabytes * _MEGABYTE / np.clip(len(listed), 1, limits.images)
    about = images[["width", "height"]].assign(heat=False, absent="This page embeds only the images that it lists.")
    about = about.assign(**View()._asdict())
    wanted = pd.unique(np.append(listed, np.array(context, int)))
    about.loc[wanted, "absent"] = f"It is past this page's limit of {limits}."

    stems = [""] * len(images)
    uris: dict[str, str] = {}
    spent = 0
    reduced = 0
    reader = _Reader(dataset, images, preprocessing, share)
    for found in reader.encoded(wanted[: limits.images], len(listed), limits.megapixels):
        cost = _bytes(found.uris)
        if spent + cost > limits.megabytes * _MEGABYTE:
            break
        spent += cost
        reduced += found.reduced
        about.loc[found.row, "absent"] = found.absent
        if found.uris:
            about.loc[found.row, ["width", "height"]] = found.size
            about.loc[found.row, list(View._fields)] = list(found.view)
            stems[found.row] = str(found.row)
            uris |= {f"{found.row}-{number}.jpg": uri for number, uri in enumerate(found.uris)}
    return Embedded(
        pictures=PictureSet(windows, stems, Coded.of(about), uris),
        count=sum(map(bool, stems)),
        megabytes=spent / _MEGABYTE,
        reduced=reduced,
        lacking=sum(not stems[row] for row in listed),
        limits=limits,
    )


@dataclass(frozen=True)
class _Reader:
    dataset: Dataset
    images: pd.DataFrame
    preprocessing: Preprocessing
    share: float  # of the page's bytes, for each image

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
            for of_file in pool.map(lambda members: self._read(source, members), files, buffersize=threads):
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
        """`rows` are of one file."""
        found = {row: _Encoded(row, absent="Its file is missing, damaged or changed.") for row in rows}
        of_file = replace(source, images=self.images.iloc[rows].reset_index(drop=True))
        with suppress(UserError):  # its words hold a path on this machine, which a page that is sent must not
            for number, frame in of_file.frames(list(range(len(rows)))):
                found[rows[number]] = self._encode(rows[number], frame)
        return list(found.values())

    def _encode(self, row: int, frame: Frame) -> _Encoded:
        try:
            windows = windows_of(self.preprocessing, frame)
        except Unreadable as error:
            return _Encoded(row, absent=f"It cannot be shown as the others are: {error}.")
        uris, side = _fit(windows, self.share)
        return _Encoded(row, frame.size, uris, reduced=side < max(frame.size), view=View.of(frame))


def _fit(windows: list[np.ndarray], share: float) -> tuple[list[str], int]:
    """The best pictures that together take no more than `share` bytes, or else the least; and their longer side."""

    def encoded(side: int, quality: int) -> list[str]:
        return [data_uri("jpeg", jpeg_bytes(shrink(window, side), quality, smallest=True)) for window in windows]

    windows = [shrink(window, _MOST_SIDE) for window in windows]
    side = max(windows[0].shape[:2])
    uris = encoded(side, _FINE_QUALITY)
    if _bytes(uris) > share:
        uris = encoded(side, _QUALITY)
    while _bytes(uris) > share and side > _LEAST_SIDE:
        side = max(_LEAST_SIDE, int(_SHRINK_MARGIN * side * np.sqrt(share / _bytes(uris))))
        uris = encoded(side, _QUALITY)
    if _bytes(uris) > share:
        uris = encoded(side, _LEAST_QUALITY)
    return uris, side


def _bytes(uris: Sequence[str]) -> int:
    return sum(map(len, uris))


def context_rows(listed: np.ndarray, layout: Layout) -> list[int]:
    """The slices around those listed, the nearest first."""
    series = layout.series
    rows = []
    for distance in range(1, _CONTEXT + 1):
        centres = listed.repeat(2)
        near = (centres + np.tile([-distance, distance], len(listed))).clip(0, len(series) - 1)
        same_series = (series[near] == series[centres]) & (series[near] >= 0)
        rows += near[same_series & (layout.patient[near] == layout.patient[centres])].tolist()
    return rows


def taking_turns(lists: Sequence[np.ndarray]) -> np.ndarray:
    """The rows of all lists, each once: every list's first, then every list's second, and so on."""
    if not lists:
        return np.empty(0, int)
    places = np.concatenate([np.arange(len(rows)) for rows in lists])
    return pd.unique(np.concatenate(lists)[np.argsort(places, kind="stable")])
