"""The losses of both stages, and of the map of findings."""

import torch
from torch import Tensor
from torch.nn import functional

from detect.models.faster_rcnn.anchors import Grid
from detect.models.faster_rcnn.boxes import giou
from detect.models.network import Targets

BOX_LOSS_WEIGHT = 2  # the usual weight of a GIoU loss beside a quality focal loss
_OUTSIDE = -1e4  # a logit that is never a line's highest
_FEWEST_LINES = 8  # about one box's


def quality_loss(logits: Tensor, quality: Tensor, counted: Tensor) -> Tensor:
    """Summed cross-entropy towards an IoU, focal-weighted so that easy background adds nothing."""
    entropy = functional.binary_cross_entropy_with_logits(logits, quality, reduction="none")
    return (entropy * (logits.sigmoid() - quality).square() * counted).sum()


def box_loss(predicted: Tensor, true: Tensor, counted: Tensor) -> Tensor:
    return BOX_LOSS_WEIGHT * ((1 - giou(predicted, true)) * counted).sum()


def may_be_background(targets: Targets, grid: Grid) -> Tensor:
    """`[B, rows, columns]`: the cells that show no finding unless a true box is on them."""
    cells = targets.complete[:, None, None].expand(-1, grid.rows, grid.columns)
    return cells & ~grid.cells_on(targets.ignored, margin=1) if targets.has_ignored else cells


def projection_loss(logits: Tensor, targets: Targets, grid: Grid) -> Tensor:
    """Segmentation `[B, rows, columns]` from boxes alone.

    A tight box has its finding somewhere in each of its rows and columns, and outside the boxes there is none.
    """
    drawn = targets.drawn[:, None, None]
    boxes = targets.boxes * (targets.valid[..., None] & drawn)
    inside = grid.cells_on(boxes, margin=0.25)
    on_boxes = logits.masked_fill(~inside, _OUTSIDE)
    highest = torch.cat([on_boxes.amax(1), on_boxes.amax(2)], 1)
    crosses_a_box = torch.cat([inside.any(1), inside.any(2)], 1)
    missed = (functional.softplus(-highest) * crosses_a_box).sum()
    outside = may_be_background(targets, grid) & drawn & ~grid.cells_on(boxes, margin=0.5)
    false = quality_loss(logits, torch.zeros_like(logits), outside)
    return (missed + false) / crosses_a_box.sum().clamp(min=_FEWEST_LINES)
