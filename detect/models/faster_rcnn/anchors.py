"""Square anchors on the feature map, and the ones that each true box claims."""

import torch
from torch import Tensor

from detect.models.faster_rcnn.boxes import centres, iou

CLAIMED = 9  # anchors for each true box
_REACH = 2  # cells around a box's centre that are looked at
_DISTANCE_COST = 0.02  # of IoU, for each cell between centres: enough to break ties


def anchors_at(index: Tensor, sizes: Tensor, columns: int, stride: int) -> Tensor:
    """The boxes of anchors numbered by row, then column, then size. The whole grid is never built."""
    cell = index // sizes.shape[0]
    centre = (torch.stack([cell % columns, cell // columns], -1).float() + 0.5) * stride
    half = sizes[index % sizes.shape[0]][..., None] / 2
    return torch.cat([centre - half, centre + half], -1)


def match(boxes: Tensor, valid: Tensor, sizes: Tensor, rows: int, columns: int, stride: int) -> tuple[Tensor, Tensor]:
    """For true boxes `[B, G, 4]`: the numbers of their best anchors, and which they keep, both `[B, G, 9]`.

    Anchors rank by IoU, and by distance where a box inside several anchors overlaps them equally.
    An anchor that two boxes claim goes to the one that it fits better.
    """
    steps = torch.arange(-_REACH, _REACH + 1, device=boxes.device)
    centre = centres(boxes)
    home = (centre / stride).long()
    x = home[..., 0, None, None] + steps[None]
    y = home[..., 1, None, None] + steps[:, None]
    inside = ((x >= 0) & (x < columns) & (y >= 0) & (y < rows)).flatten(2).repeat_interleave(len(sizes), 2)
    cells = (y.clamp(0, rows - 1) * columns + x.clamp(0, columns - 1)).flatten(2)
    index = (cells[..., None] * len(sizes) + torch.arange(len(sizes), device=boxes.device)).flatten(2)

    anchors = anchors_at(index, sizes, columns, stride)
    distance = (centres(anchors) - centre[:, :, None]).norm(dim=-1) / stride
    fit = 1 + iou(anchors, boxes[:, :, None]) - _DISTANCE_COST * distance
    fit, best = (fit * (inside & valid[..., None])).topk(CLAIMED)
    index = index.gather(2, best)

    highest = fit.new_zeros(len(boxes), rows * columns * len(sizes))
    highest.scatter_reduce_(1, index.flatten(1), fit.flatten(1), "amax")
    return index, (fit > 0) & (fit >= highest.gather(1, index.flatten(1)).view_as(fit))


def anchors_on(regions: Tensor, sizes: Tensor, rows: int, columns: int, stride: int) -> Tensor:
    """`[B, A]`: the anchors whose centre is within a cell of one of the regions `[B, I, 4]`."""

    def near(start: Tensor, end: Tensor, cells: int) -> Tensor:
        middles = (torch.arange(cells, device=regions.device) + 0.5) * stride
        within = (middles >= start[..., None] - stride) & (middles <= end[..., None] + stride)
        return (within & (end > start)[..., None]).float()

    x1, y1, x2, y2 = regions.unbind(2)
    cells = near(y1, y2, rows).transpose(1, 2) @ near(x1, x2, columns) > 0
    return cells[..., None].expand(-1, -1, -1, len(sizes)).flatten(1)
