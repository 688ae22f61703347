"""A volume that is the mask of a DICOM series, as 3D Slicer and ITK-SNAP save them."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine

from data_tools.catalogue.names import folder_of, words_in
from data_tools.errors import UserError, some
from data_tools.labels.clinical.painting import Painting
from data_tools.labels.clinical.slices import Series, Slices
from data_tools.labels.label_file import Context
from data_tools.labels.source import Row
from data_tools.pixels.alignment import mask_values
from data_tools.pixels.read import decoding
from data_tools.pixels.volume import LPS_TO_RAS, open_volume

_NAMING_PARTS = 3  # the end of a mask's path that may say whose it is
_ON_GRID = 0.05  # voxels


def rows_on_series(path: Path, context: Context) -> list[Row]:
    """None where no series fits. Classes are the mask's values, or the names of its segments."""
    candidates = [series for series in Slices.of(context).series if series.placed]
    if not candidates:
        return []
    with decoding():
        volume = open_volume(path)
        voxels = mask_values(volume)
    affine = LPS_TO_RAS @ volume.affine
    series = _series_of(path, affine, candidates)
    if series is None:
        return []
    painting = Painting(path, [series])
    for layer, values in enumerate(np.moveaxis(voxels, 3, 0)):
        for value in np.unique(values[values > 0]).tolist():
            code = layer + 1 if voxels.shape[3] > 1 else value
            painting.paint(volume.segments.get((layer, value), f"{code:.10g}"), values == value, affine)
    return [row | {"named": bool(volume.segments)} for row in painting.rows()]


def _series_of(path: Path, affine: np.ndarray, candidates: list[Series]) -> Series | None:
    """The one whose folders or PatientID stand whole in the mask's path; of equals, the one on its grid.

    Single words come last, since the 1 of a folder `batch1` says little about `case1`.
    """
    parts = [_spaced(part) for part in path.absolute().parts[-_NAMING_PARTS:]]
    words = set(" ".join(parts).split())

    def whole_names(series: Series) -> int:
        return sum(len(name.split()) for name in _names(series) if any(name in part for part in parts))

    def shared_words(series: Series) -> int:
        return len(words.intersection(" ".join(_names(series)).split()))

    named = _highest(candidates, whole_names)
    on_grid = [series for series in named if _shares_grid(series, affine)]
    best = _highest(on_grid or named, shared_words)
    if len(best) == 1:
        return best[0]
    if on_grid:
        raise UserError(f"{path} could be the mask of {some(best, 3)}. Name it after its series' folder.")
    return None


def _names(series: Series) -> set[str]:
    first = series.slices[0]
    return {_spaced(name) for name in [*folder_of(first.file).split("/"), first.header.patient]}


def _spaced(name: str) -> str:
    """With a space around each word, so that `in` matches whole words."""
    return f" {' '.join(words_in(name))} "


def _highest(candidates: list[Series], score: Callable[[Series], int]) -> list[Series]:
    most = max(map(score, candidates))
    return [series for series in candidates if score(series) == most]


def _shares_grid(series: Series, affine: np.ndarray) -> bool:
    origins = np.array([one.affine[:3, 3] for one in series.slices if one.affine is not None])
    voxels = apply_affine(np.linalg.inv(affine), origins)
    return bool((np.abs(voxels - voxels.round()) < _ON_GRID).all())
