"""Several folds, and mirrored views, as one model."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from detect.models.faster_rcnn.selection import fuse
from detect.models.layers import full_precision
from detect.models.structures import Classification, Detections


class Ensemble(nn.Module):
    def __init__(self, members: Sequence[nn.Module], mirror: bool) -> None:
        super().__init__()
        self.members, self.mirror = nn.ModuleList(members), mirror

    def forward(self, images: Tensor) -> Detections | Classification:
        views = [member(images) for member in self.members]
        if self.mirror:
            views += [_mirrored(member(images.flip(3)), images.shape[3]) for member in self.members]
        if len(views) == 1:
            return views[0]
        with full_precision(images):
            if isinstance(views[0], Detections):
                return fuse(views)
            return Classification(*(torch.stack(parts).mean(0) for parts in zip(*views, strict=True)))


def _mirrored(found: Detections | Classification, width: int) -> Detections | Classification:
    if isinstance(found, Classification):
        return found._replace(heat=found.heat.flip(2))
    x1, y1, x2, y2 = found.boxes.unbind(2)
    return found._replace(boxes=torch.stack([width - x2, y1, width - x1, y2], 2))
