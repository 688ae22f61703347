"""Laying a mask on the voxels of its volume, without losing any of its foreground."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy.ndimage import affine_transform

from data_tools.pixels.frame import Frame, Unreadable
from data_tools.pixels.volume import Volume, open_volume

MOST_OUTSIDE = 0.1  # of the foreground; more is no rim of a finding but a mask of another place
_SAME_VOXEL = 0.5
_NEARLY_WHOLE = 0.02  # NIfTI may store a mask's values as scaled integers, which give them back only roughly


def mask_values(mask: Volume) -> np.ndarray:
    """`[*shape, layers]`, scaled as its header says."""
    voxels = mask.stored()
    if (mask.slope, mask.intercept) != (1, 0):
        voxels = voxels.astype(np.float32) * mask.slope + mask.intercept
    if voxels.dtype.kind != "f":
        return voxels
    whole = np.rint(np.nan_to_num(voxels))
    return voxels if (np.abs(voxels - whole) > _NEARLY_WHOLE).any() else whole


def shares_grid(path: Path, image: Path) -> bool:
    """The same voxels, in any order of the axes."""
    mask = open_volume(path)
    grid = open_volume(image)
    to_grid = np.linalg.inv(grid.affine) @ mask.affine
    return sorted(mask.shape) == sorted(grid.shape) and _spans(mask, grid, to_grid)


def _spans(mask: Volume, grid: Volume, to_grid: np.ndarray) -> bool:
    corners = nib.affines.apply_affine(to_grid, list(product(*((0, side - 1) for side in mask.shape))))
    return np.allclose([corners.min(0), corners.max(0) + 1], [(0, 0, 0), grid.shape], atol=_SAME_VOXEL)


def read_aligned(path: Path, image: Path) -> Iterator[Frame]:
    mask = open_volume(path)
    grid = replace(open_volume(image), slope=1, intercept=0, segments=mask.segments)
    voxels = mask_values(mask)
    to_grid = np.linalg.inv(grid.affine) @ mask.affine
    same_voxels = mask.shape == grid.shape and np.allclose(to_grid, np.eye(4), atol=1e-3)
    if not same_voxels and not _saved_without_its_place(mask, grid, to_grid):
        layers = [_resampled(layer, to_grid, grid.shape, image) for layer in np.moveaxis(voxels, 3, 0)]
        voxels = np.stack(layers, 3)
    return grid.frames(voxels)


def _saved_without_its_place(mask: Volume, grid: Volume, to_grid: np.ndarray) -> bool:
    """Scripts often save an array of the image's shape with an identity affine, or with the spacing alone."""
    if mask.shape != grid.shape or _spans(mask, grid, to_grid):
        return False
    steps = mask.affine[:3, :3]
    # For a file with no affine at all, nibabel makes up one that centres the volume.
    made_up = nib.volumeutils.shape_zoom_affine(mask.shape, nib.affines.voxel_sizes(mask.affine))
    at_origin = np.allclose(steps, np.diag(steps.diagonal())) and not mask.affine[:3, 3].any()
    return at_origin or np.allclose(mask.affine, made_up)


def _resampled(layer: np.ndarray, to_grid: np.ndarray, shape: tuple[int, ...], image: Path) -> np.ndarray:
    result = affine_transform(layer, np.linalg.inv(to_grid), output_shape=shape, order=0, mode="grid-constant")
    # Sampling alone would step over a finding that is thinner than the image's voxels.
    foreground = np.argwhere(layer)
    landed = nib.affines.apply_affine(to_grid, foreground).round().astype(int)
    inside = ((landed >= 0) & (landed < shape)).all(1)
    if len(inside) and (outside := 1 - inside.mean()) > MOST_OUTSIDE:
        raise Unreadable(
            f"by their affines, {outside:.0%} of its foreground lies outside {image.name}. "
            "Save the mask with its image's affine"
        )
    result[tuple(landed[inside].T)] = layer[tuple(foreground[inside].T)]
    return result
