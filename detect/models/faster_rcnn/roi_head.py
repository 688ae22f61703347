"""RoIAlign and the box head."""

import torch
from torch import Tensor, nn

from detect.models.faster_rcnn.boxes import decode, iou, overlap_matrix, take
from detect.models.faster_rcnn.losses import box_loss, quality_loss
from detect.models.layers import full_precision
from detect.models.structures import Targets

BINS = 7
_FOREGROUND = 0.4  # the overlap from which a region learns a class and a box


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

    down = weights(boxes[..., 1], boxes[..., 3], rows).flatten(1, 2)
    across = weights(boxes[..., 0], boxes[..., 2], columns)
    strips = down @ features.permute(0, 2, 3, 1).reshape(batch, rows, columns * channels)
    return across[:, :, None] @ strips.view(batch, -1, BINS, columns, channels)


def jittered(targets: Targets, count: int) -> Tensor:
    """`[B, count, 4]` regions near true boxes, so that the head learns before proposals are any good."""
    choice = torch.rand(len(targets.boxes), count, device=targets.boxes.device) * targets.valid.sum(1, keepdim=True)
    boxes = take(targets.boxes, choice.long().clamp(max=targets.valid.shape[1] - 1))
    return decode(boxes, torch.randn_like(boxes) * 0.12)


class BoxHead(nn.Module):
    def __init__(self, channels: int, classes: int, stride: int) -> None:
        super().__init__()
        self.stride, hidden = stride, 4 * channels
        self.layers = nn.Sequential(
            nn.Linear(BINS * BINS * channels, hidden), nn.ReLU(), nn.Linear(hidden, hidden), nn.ReLU()
        )
        self.output = nn.Linear(hidden, 4 + classes)
        nn.init.normal_(self.output.weight, std=0.01)
        with torch.no_grad():
            self.output.bias.zero_()[4:] = -2.0

    def forward(self, features: Tensor, regions: Tensor) -> tuple[Tensor, Tensor]:
        """Refined boxes `[B, P, 4]` and class logits `[B, P, K]`."""
        hidden = self.layers(roi_align(features, regions, self.stride).flatten(2))
        with full_precision(hidden):
            outputs = self.output(hidden.float())
        return decode(regions, outputs[..., :4] * 0.2), outputs[..., 4:]

    def losses(self, features: Tensor, regions: Tensor, targets: Targets) -> dict[str, Tensor]:
        boxes, logits = self(features, regions)
        overlap, nearest = (overlap_matrix(regions, targets.boxes) * targets.valid[:, None]).max(2)
        true, foreground = take(targets.boxes, nearest), overlap >= _FOREGROUND
        is_class = targets.classes.gather(1, nearest)[..., None] == torch.arange(logits.shape[2], device=logits.device)
        quality = (iou(boxes.detach(), true) * foreground)[..., None] * is_class
        count = foreground.sum().clamp(min=len(regions))
        return {
            "class": quality_loss(logits, quality, (targets.complete[:, None] | foreground)[..., None]) / count,
            "box": 2 * box_loss(boxes, true, foreground) / count,
        }
