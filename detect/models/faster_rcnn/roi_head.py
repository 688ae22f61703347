"""RoIAlign and the box head."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from detect.models.faster_rcnn.boxes import decode, iou, iou_matrix, lies_in, take
from detect.models.faster_rcnn.losses import box_loss, quality_loss
from detect.models.layers import full_precision
from detect.models.network import Targets

BINS = 7
_FOREGROUND_IOU = 0.4  # from which a region learns a class and a box
_JITTER = 0.12  # of a true box's size: most jittered boxes stay foreground, and some do not
_DELTA_SCALE = 0.2  # proposals are already near, so the head makes small moves
_HIDDEN_PER_CHANNEL = 4
_INITIAL_SPREAD = 0.01  # of the last layer's weights, so that boxes start as their regions
_INITIAL_LOGIT = -2.0  # one region in eight starts as a finding
DELTAS = 4  # the first outputs; the class logits follow


def roi_align(features: Tensor, boxes: Tensor, stride: int) -> Tensor:
    """`[B, C, h, w]` and `[B, P, 4]` to `[B, P, 7, 7, C]`.

    Bilinear sampling is linear along each axis, so it is two matrix products. Inside the image it
    equals torchvision's `roi_align(aligned=True, sampling_ratio=2)`.
    """
    batch, channels, rows, columns = features.shape

    def weights(start: Tensor, end: Tensor, cells: int) -> Tensor:
        shares = (torch.arange(2 * BINS, device=boxes.device) + 0.5) / (2 * BINS)
        points = ((start[..., None] + shares * (end - start)[..., None]) / stride - 0.5).clamp(0, cells - 1)
        tent = (1 - (points[..., None] - torch.arange(cells, device=boxes.device)).abs()).clamp(min=0)
        return ((tent[:, :, ::2] + tent[:, :, 1::2]) / 2).to(features.dtype)

    x1, y1, x2, y2 = boxes.unbind(2)
    down = weights(y1, y2, rows).flatten(1, 2)
    across = weights(x1, x2, columns)
    strips = down @ features.permute(0, 2, 3, 1).reshape(batch, rows, columns * channels)
    return across[:, :, None] @ strips.view(batch, -1, BINS, columns, channels)


def jittered(targets: Targets, count: int) -> Tensor:
    """`[B, count, 4]` regions near true boxes, so that the head learns before proposals are any good."""
    choice = torch.rand(len(targets.boxes), count, device=targets.boxes.device) * targets.valid.sum(1, keepdim=True)
    boxes = take(targets.boxes, choice.long().clamp(max=targets.valid.shape[1] - 1))
    return decode(boxes, torch.randn_like(boxes) * _JITTER)


class Refined(NamedTuple):
    boxes: Tensor  # [B, P, 4]
    logits: Tensor  # [B, P, K]


class BoxHead(nn.Module):
    def __init__(self, channels: int, classes: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        hidden = _HIDDEN_PER_CHANNEL * channels
        self.layers = nn.Sequential(
            nn.Linear(BINS * BINS * channels, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()
        )
        self.output = nn.Linear(hidden, DELTAS + classes)
        nn.init.normal_(self.output.weight, std=_INITIAL_SPREAD)
        nn.init.zeros_(self.output.bias)
        nn.init.constant_(self.output.bias[DELTAS:], _INITIAL_LOGIT)

    def forward(self, features: Tensor, regions: Tensor) -> Refined:
        hidden = self.layers(roi_align(features, regions, self.stride).flatten(2))
        with full_precision(hidden):
            outputs = self.output(hidden.float())
        return Refined(decode(regions, outputs[..., :DELTAS] * _DELTA_SCALE), outputs[..., DELTAS:])

    def losses(self, features: Tensor, regions: Tensor, targets: Targets) -> dict[str, Tensor]:
        boxes, logits = self(features, regions)
        best_iou, nearest = (iou_matrix(regions, targets.boxes) * targets.valid[:, None]).max(2)
        true = take(targets.boxes, nearest)
        foreground = best_iou >= _FOREGROUND_IOU
        may_be_background = targets.complete[:, None]
        if targets.has_ignored:
            may_be_background = may_be_background & ~lies_in(regions, targets.ignored)

        is_class = targets.classes.gather(1, nearest)[..., None] == torch.arange(logits.shape[2], device=logits.device)
        quality = (iou(boxes.detach(), true) * foreground)[..., None] * is_class
        count = foreground.sum().clamp(min=len(regions))
        return {
            "class": quality_loss(logits, quality, (may_be_background | foreground)[..., None]) / count,
            "box": box_loss(boxes, true, foreground & targets.drawn[:, None]) / count,
        }
