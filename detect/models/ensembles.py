"""Several folds, and test-time augmentation by mirroring, as one model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from detect.models.faster_rcnn.selection import fuse
from detect.models.layers import full_precision
from detect.models.outputs import Classification, Detections


class Ensemble(nn.Module):
    def __init__(self, members: Sequence[nn.Module], mirror: bool, exclusive_boxes: bool) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.mirror = mirror
        self.exclusive_boxes = exclusive_boxes

    def forward(self, images: Tensor) -> Detections[Tensor] | Classification[Tensor]:
        views: list[Any] = [member(images) for member in self.members]
        if self.mirror:
            views += [_mirrored(member(images.flip(3)), images.shape[3]) for member in self.members]
        if len(views) == 1:
            return views[0]
        with full_precision(images):
            if isinstance(views[0], Detections):
                return fuse(views, self.exclusive_boxes)
            return Classification(
                scores=torch.stack([view.scores for view in views]).mean(0),
                heat=torch.stack([view.heat for view in views]).mean(0),
            )


def _mirrored(found: Detections | Classification, width: int) -> Detections | Classification:
    if isinstance(found, Classification):
        return found._replace(heat=found.heat.flip(2))
    x1, y1, x2, y2 = found.boxes.unbind(2)
    return found._replace(boxes=torch.stack([width - x2, y1, width - x1, y2], 2))
