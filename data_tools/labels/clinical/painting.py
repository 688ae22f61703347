"""Regions in the patient's space, painted on the slices of a series and turned into label rows."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from scipy.ndimage import affine_transform

from data_tools.errors import UserError
from data_tools.labels.clinical.slices import Series, Slice
from data_tools.labels.label_file import Context
from data_tools.labels.masks.classes import is_background
from data_tools.labels.masks.regions import find_regions
from data_tools.labels.masks.specks import without_specks
from data_tools.labels.source import COLUMNS, Row, State, corners, make_rows
from data_tools.pixels.alignment import MOST_OUTSIDE


class Painting:
    """One label file's regions on some series. What it leaves unpainted of them has no finding."""

    def __init__(self, path: Path, series: list[Series]) -> None:
        self.path = path
        self.series = series
        self._masks: dict[tuple[Slice, str], np.ndarray] = {}
        self._voxels = 0
        self._outside = 0

    def mask(self, on: Slice, name: str) -> np.ndarray:
        return self._masks.setdefault((on, name), np.zeros(on.shape, bool))

    def count(self, voxels: int, outside: int) -> None:
        self._voxels += voxels
        self._outside += outside

    def paint(self, name: str, inside: np.ndarray, affine: np.ndarray) -> None:
        """`inside` is `[x, y, z]`, and `affine` takes its indices to DICOM's patient coordinates."""
        if not inside.any():
            return
        for z in np.flatnonzero(inside.any((0, 1))):
            x, y = np.nonzero(inside[..., z])
            points = apply_affine(affine, np.column_stack([x, y, np.full(len(x), z)]))
            landed = np.any([self._scatter(name, points, series) for series in self.series], 0)
            self.count(len(points), int((~landed).sum()))
        # Where the mask is the coarser, its voxels alone would leave holes.
        extent = apply_affine(affine, list(product(*((-0.5, side - 0.5) for side in inside.shape))))
        for one, _ in (series.placed[number] for series in self.series for number in series.around(extent, reach=0)):
            to_mask = np.linalg.inv(affine) @ one.affine
            size = (*one.shape[::-1], 1)
            plane = affine_transform(inside.view(np.uint8), to_mask, output_shape=size, order=0, mode="grid-constant")
            if plane.any():
                self.mask(one, name)[plane[..., 0].T > 0] = True

    def _scatter(self, name: str, points: np.ndarray, series: Series) -> np.ndarray:
        """Each point marks the nearest slice, so that no thin finding falls between two. True for those that do."""
        extent = np.array(list(product(*zip(points.min(0), points.max(0), strict=True))))
        numbers = series.around(extent, series.reach)
        candidates = [series.placed[number] for number in numbers]
        distances = [np.abs(points @ inverse[2, :3] + inverse[2, 3]) for _, inverse in candidates]
        least = np.min([*distances, np.full(len(points), np.inf)], 0)
        landed = np.zeros(len(points), bool)
        for (one, inverse), distance, reach in zip(candidates, distances, series.reach[numbers], strict=True):
            near = np.flatnonzero(distance <= np.minimum(least, reach))
            pixels = apply_affine(inverse, points[near])[:, 1::-1].round().astype(int)
            on_image = ((pixels >= 0) & (pixels < one.shape)).all(1)
            if on_image.any():
                self.mask(one, name)[tuple(pixels[on_image].T)] = True
                landed[near[on_image]] = True
        return landed

    def rows(self) -> Iterator[Row]:
        """With the `area` of each region."""
        if self._outside > MOST_OUTSIDE * self._voxels:
            raise UserError(
                f"{self.path}: {self._outside / self._voxels:.0%} of what it marks lies outside the slices of "
                f"{self.series[0]}. Give the whole series that it was drawn on, with no slice missing."
            )
        painted = {one for (one, _), mask in self._masks.items() if mask.any()}
        for (one, name), mask in self._masks.items():
            for region in find_regions(mask[..., None].view(np.uint8), lossy=False):
                yield self._on(one) | {"class": name, "area": region.area, **corners(region.box)}
        for one in (one for series in self.series for one in series.slices if one not in painted):
            yield self._on(one) | {"state": State.EMPTY}

    def named_rows(self, context: Context) -> list[Row]:
        """For a file that names its regions itself. One whose images are absent is a finding that matches none."""
        if not self.series:
            return [{"where": str(self.path), "name": f"the images of {self.path.name}", "state": State.POSITIVE}]
        if self._outside:
            context.notes.add("regions cut short", [self.path], "a little of them lies outside their series' slices")
        names = context.settings.class_names
        self._masks = {
            (one, name): mask for (one, name), mask in self._masks.items() if not is_background(names.get(name, name))
        }
        rows = without_specks(make_rows(self.rows()).reindex(columns=[*COLUMNS, "area"]), context)
        return rows.drop(columns="area").to_dict("records")

    def _on(self, one: Slice) -> Row:
        height, width = one.shape
        return {
            "where": str(self.path),
            "reader": str(self.path),
            "stated_height": height,
            "stated_width": width,
            **one.row,
        }
