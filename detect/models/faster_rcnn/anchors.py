"""Square anchors on the feature map, and the ones that each true box claims."""

from typing import NamedTuple

import torch
from torch import Tensor

from detect.models.faster_rcnn.boxes import centres

CLAIMED = 13  # anchors for each true box
_REACH = 3  # cells that are looked at on each side of a box's centre
# The usual exponents of task-aligned assignment (TOOD, YOLOv8).
_SCORE_POWER = 0.5
_IOU_POWER = 6
_LEAST_IOU = 0.01  # so that anchors whose boxes all miss still have an order
_TINY = 1e-30


class Grid(NamedTuple):
    """The cells of a feature map."""

    rows: int
    columns: int
    stride: int

    def cells_on(self, regions: Tensor, margin: float) -> Tensor:
        """`[B, rows, columns]`: those whose centre is within `margin` cells of one of the regions `[B, N, 4]`."""

        def near(start: Tensor, end: Tensor, cells: int) -> Tensor:
            middles = (torch.arange(cells, device=regions.device) + 0.5) * self.stride
            reach = margin * self.stride
            within = (middles >= start[..., None] - reach) & (middles <= end[..., None] + reach)
            return (within & (end > start)[..., None]).float()

        x1, y1, x2, y2 = regions.unbind(2)
        return near(y1, y2, self.rows).transpose(1, 2) @ near(x1, x2, self.columns) > 0


def anchors_at(index: Tensor, sizes: Tensor, columns: int, stride: int) -> Tensor:
    """The boxes of anchors numbered by row, then column, then size. The whole grid is never built."""
    cell = index // sizes.shape[0]
    centre = (torch.stack([cell % columns, cell // columns], -1).float() + 0.5) * stride
    half = sizes[index % sizes.shape[0]][..., None] / 2
    return torch.cat([centre - half, centre + half], -1)


def anchors_within(boxes: Tensor, sizes: Tensor, grid: Grid) -> tuple[Tensor, Tensor]:
    """For boxes `[B, G, 4]`: the numbers of the anchors on 7 by 7 cells spread over each, and which of them lie on it.

    A thin, curved finding need not cross the centre of its box, so the whole box is looked at.
    """
    steps = torch.arange(-_REACH, _REACH + 1, device=boxes.device)
    centre = centres(boxes)[..., None] / grid.stride
    side = (boxes[..., 2:] - boxes[..., :2])[..., None] / grid.stride
    cells = (centre + steps * (side / len(steps)).clamp(min=1)).floor()
    on_box = (cells + 0.5 - centre).abs() <= (side / 2).clamp(min=1)
    x, y = cells.long().unbind(2)
    x_fits = on_box[:, :, 0] & (x >= 0) & (x < grid.columns)
    y_fits = on_box[:, :, 1] & (y >= 0) & (y < grid.rows)
    cell = y.clamp(0, grid.rows - 1)[..., None] * grid.columns + x.clamp(0, grid.columns - 1)[..., None, :]
    index = cell[..., None] * len(sizes) + torch.arange(len(sizes), device=boxes.device)
    fits = (y_fits[..., None] & x_fits[..., None, :])[..., None].expand_as(index)
    return index.flatten(2), fits.flatten(2)


def claim(index: Tensor, usable: Tensor, scores: Tensor, ious: Tensor, anchors: int) -> tuple[Tensor, Tensor]:
    """Task-aligned assignment: each true box claims the anchors that already score and fit it best.

    The arguments are `[B, G, N]`, for each box's N candidates among so many `anchors`. Gives the places among them
    and the objectness to learn, both `[B, G, 13]`. That is the best IoU for the best anchor, less for the others, and 0
    for one that is not claimed. An anchor that two boxes claim goes to the one that it fits better.
    """
    ious = ious.clamp(min=_LEAST_IOU)
    alignment, places = (scores**_SCORE_POWER * ious**_IOU_POWER * usable).topk(CLAIMED)
    index = index.gather(2, places)
    ious = ious.gather(2, places) * usable.gather(2, places)
    highest = ious.new_zeros(len(ious), anchors).scatter_reduce(1, index.flatten(1), ious.flatten(1), "amax")
    kept = ious >= highest.gather(1, index.flatten(1)).view_as(ious)
    alignment = alignment * kept
    return places, alignment / alignment.amax(2, keepdim=True).clamp(min=_TINY) * (ious * kept).amax(2, keepdim=True)
