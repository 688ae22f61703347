"""How large a dataset's images and boxes are, and the input size that suits them. Needs no torch."""

from dataclasses import dataclass

import numpy as np

from data_tools.dataset.folder import Dataset
from data_tools.pixels.geometry import Size, Turn
from data_tools.tables import CORNERS

USUAL_SIDE = 256  # pixels, where nothing asks for more
_STEP = 32  # the coarsest stride of a backbone
_FITTING = 0.9  # the share of images whose shape fits the canvas
_SMALL = 0.25  # the quantile of box sides that counts as small
_LOST_BELOW = 8  # pixels: a smaller finding is lost, so it is kept this large whatever that costs
_LARGEST_SIDE = 2048
_ANY_SIDE = 1000  # a canvas on which to measure boxes as shares of it


@dataclass(frozen=True)
class _Means:
    """What a kind of machine affords."""

    usual_side: float
    usual_box: int  # the side wanted for the median box, and half of it for small ones
    most_enlargement: float
    most_side: int


_CPU = _Means(usual_side=USUAL_SIDE, usual_box=24, most_enlargement=1, most_side=1024)
_GPU = _Means(usual_side=1.5 * USUAL_SIDE, usual_box=42, most_enlargement=1.5, most_side=1536)


def round_side(side: float) -> int:
    return max(2 * _STEP, _STEP * round(side / _STEP))


def training_rows(dataset: Dataset) -> np.ndarray:
    """Every row, in a dataset that is only for testing."""
    rows = dataset.rows("train")
    return rows if len(rows) else np.arange(len(dataset.images))


def _extents(dataset: Dataset) -> np.ndarray:
    """`[N, 2]`: the width and height of each image as the models see it, before it is resized."""
    extents = dataset.images[["width", "height"]].to_numpy(float, copy=True)
    for text, rows in dataset.images.groupby("turn").indices.items():
        extents[rows] = np.column_stack(Turn.parse(text).extent((extents[rows, 0], extents[rows, 1])))
    return extents


def box_sides(dataset: Dataset, canvas: Size, stretch: bool = False, rows: np.ndarray | None = None) -> np.ndarray:
    """The side of a square as large as each box on `rows` (default: every box), after resizing to `canvas`."""
    corners = dataset.boxes[CORNERS].to_numpy(float)
    extents = _extents(dataset)[dataset.box_rows]
    scales = np.array(canvas) / extents
    scales = scales if stretch else scales.min(1, keepdims=True)
    pixel_areas = extents.prod(1) / dataset.images[["width", "height"]].to_numpy()[dataset.box_rows].prod(1)
    sides = np.sqrt(((corners[:, 2:] - corners[:, :2]) * scales).prod(1) * pixel_areas)
    return sides if rows is None else sides[np.isin(dataset.box_rows, rows)]


def choose_size(dataset: Dataset, gpu: bool) -> tuple[Size, str]:
    """The canvas, and the reason for it."""
    means = _GPU if gpu else _CPU
    rows = training_rows(dataset)
    shapes = _extents(dataset)[rows]
    native = float(np.median(shapes.max(1)))
    side = min(native, means.usual_side)
    reason = f"the images' longer side is about {native:.0f} px"
    sides = box_sides(dataset, (_ANY_SIDE, _ANY_SIDE), rows=rows)
    if len(sides):
        small, usual = np.quantile(sides, [_SMALL, 0.5]) / _ANY_SIDE
        wanted = means.usual_box / min(usual, 2 * small)
        affordable = min(native * means.most_enlargement, means.most_side)
        needed = min(_LOST_BELOW / small, native, _LARGEST_SIDE)
        side = max(side, min(wanted, max(affordable, needed)))
        reason += f"; at this size three boxes in four are over {small * round_side(side):.0f} px"
    shape = np.quantile(shapes / shapes.max(1, keepdims=True), _FITTING, axis=0)
    width, height = side * (shape / shape.max())
    return (round_side(width), round_side(height)), reason
