"""NIfTI volumes, as slices in the radiological view whatever the order of their axes on disk."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from data_tools.pixels.frame import Frame, check_limits, plain_frame


def _open(path: Path) -> Any:
    volume: Any = nib.load(path)
    shape = (*volume.shape, 1, 1)
    check_limits(shape[0], shape[1], shape[2], int(np.prod(shape[3:])))
    return volume


def read_nifti(path: Path, grid_of: Path | None = None) -> Iterator[Frame]:
    """With `grid_of`, the volume is a mask, and is laid on that image's voxels through both affines."""
    volume = _open(path)
    slope, intercept = float(volume.dataobj.slope), float(volume.dataobj.inter)
    stored = volume.dataobj.get_unscaled()
    stored = stored.reshape(*(*stored.shape, 1)[:3], -1, order="F")
    grid = volume if grid_of is None else _open(grid_of)
    shape = (*grid.shape, 1)[:3]
    if not np.allclose(grid.affine, volume.affine, atol=1e-3) or shape != stored.shape[:3]:
        from scipy.ndimage import affine_transform

        to_mask = np.linalg.inv(volume.affine) @ grid.affine
        stored = affine_transform(stored[..., 0], to_mask, output_shape=shape, order=0, mode="grid-constant")
        stored = stored[..., None]

    orientation = nib.io_orientation(grid.affine)
    stored = nib.apply_orientation(stored, orientation)  # axes now point right, anterior, superior
    spacing = np.empty(3)
    spacing[orientation[:, 0].astype(int)] = nib.affines.voxel_sizes(grid.affine)
    spacing[np.array(stored.shape[:3]) == 1] = np.inf
    axis = int(spacing.argmax()) if spacing.max() >= 2 * spacing[2] and spacing[2] < np.inf else 2

    # NIfTI names no modality. Only CT has air near -1000 and tissue above 0.
    low, high = (float(value) * slope + intercept for value in (np.nanmin(stored), np.nanmax(stored)))
    is_ct = -4000 <= low <= -900 and high > 0 and stored.shape[3] == 1
    slices = np.moveaxis(stored, axis, 0)
    for index, plane in enumerate(slices):
        pixels = np.ascontiguousarray(plane[::-1, ::-1].swapaxes(0, 1), plane.dtype.newbyteorder("="))
        if (slope, intercept) != (1, 0):
            pixels = pixels.astype(np.float32) * slope + intercept
        frame = plain_frame(pixels, index if len(slices) > 1 else None)
        yield replace(frame, units="hounsfield" if is_ct else frame.units, position=float(index))
