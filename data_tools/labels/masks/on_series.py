"""A volume that is the mask of a DICOM series, as 3D Slicer and ITK-SNAP save them."""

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
    """The one whose folders or PatientID are most like the mask's path; of equals, the one on its grid."""
    words = set(words_in(" ".join(path.absolute().parts[-_NAMING_PARTS:])))

    def likeness(series: Series) -> int:
        first = series.slices[0]
        return len(words & set(words_in(f"{folder_of(first.file)} {first.header.patient}")))

    most = max(map(likeness, candidates))
    best = [series for series in candidates if likeness(series) == most]
    if len(best) > 1:
        best = [series for series in best if _shares_grid(series, affine)]
    if len(best) > 1:
        raise UserError(f"{path} could be the mask of {some(best, 3)}. Name it after its series' folder.")
    return best[0] if best else None


def _shares_grid(series: Series, affine: np.ndarray) -> bool:
    origins = np.array([one.affine[:3, 3] for one in series.slices if one.affine is not None])
    voxels = apply_affine(np.linalg.inv(affine), origins)
    return bool((np.abs(voxels - voxels.round()) < _ON_GRID).all())
