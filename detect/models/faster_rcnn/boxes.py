"""Batched box arithmetic."""

import torch
from torch import Tensor

_LARGEST_LOG_SCALE = 3.0  # a box grows twentyfold at most, so that an untrained one stays finite
_LEAST_AREA = 1e-6  # padding has none, and must not be divided by
_COVERED = 0.4  # of a box's area. No box that would match a region as foreground has less


def _sizes(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def _area(sizes: Tensor) -> Tensor:
    return sizes[..., 0] * sizes[..., 1]


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def _shared_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    shared = _area((torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])).clamp(min=0))
    return shared, (_area(_sizes(a)) + _area(_sizes(b)) - shared).clamp(min=_LEAST_AREA)


def iou(a: Tensor, b: Tensor) -> Tensor:
    """Intersection over union of boxes that broadcast against each other."""
    shared, union = _shared_and_union(a, b)
    return shared / union


def giou(a: Tensor, b: Tensor) -> Tensor:
    shared, union = _shared_and_union(a, b)
    hull_sizes = torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
    hull = _area(hull_sizes).clamp(min=_LEAST_AREA)
    return shared / union - (hull - union) / hull


def iou_matrix(a: Tensor, b: Tensor) -> Tensor:
    """`[B, N, 4]` and `[B, M, 4]` to `[B, N, M]`."""
    return iou(a[:, :, None], b[:, None])


def lies_in(boxes: Tensor, regions: Tensor) -> Tensor:
    """`[..., N]`: which of the boxes `[..., N, 4]` are largely covered by one of the regions `[..., I, 4]`."""
    shared, _ = _shared_and_union(boxes[..., None, :], regions[..., None, :, :])
    return (shared > _COVERED * _area(_sizes(boxes))[..., None]).any(-1)


def decode(boxes: Tensor, deltas: Tensor) -> Tensor:
    """Move each centre by a share of the box's size, and scale the size by an exponent."""
    size = _sizes(boxes)
    centre = centres(boxes) + deltas[..., :2] * size
    half = size * deltas[..., 2:].clamp(max=_LARGEST_LOG_SCALE).exp() / 2
    return torch.cat([centre - half, centre + half], -1)


def clip(boxes: Tensor, height: int, width: int) -> Tensor:
    x1, y1, x2, y2 = boxes.unbind(-1)
    return torch.stack([x1.clamp(0, width), y1.clamp(0, height), x2.clamp(0, width), y2.clamp(0, height)], -1)


def take(values: Tensor, index: Tensor) -> Tensor:
    """Rows `index` `[B, M]` of `values` `[B, N, D]`."""
    return values.gather(1, index[..., None].expand(-1, -1, values.shape[-1]))


def nms(clashes: Tensor, rounds: int) -> Tensor:
    """Non-maximum suppression on `[B, N, N]` clashes between boxes sorted best first: 1 to keep, else 0.

    Each round lets only the last round's survivors suppress. That is greedy NMS exactly,
    unless boxes suppress each other in a chain longer than `rounds`.
    """
    better = clashes.float().triu(1)
    keep = torch.ones_like(better[:, :1])
    for _ in range(rounds):
        keep = (keep @ better == 0).float()
    return keep[:, 0]
