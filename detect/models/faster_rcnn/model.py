"""The whole detector."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from detect.models.backbone import Backbone
from detect.models.faster_rcnn.boxes import clip
from detect.models.faster_rcnn.roi_head import BoxHead, jittered
from detect.models.faster_rcnn.rpn import ProposalNetwork
from detect.models.faster_rcnn.selection import select
from detect.models.layers import Normalize, exact_sigmoid, full_precision, image_loss, pool
from detect.models.structures import Detections, Targets


class Neck(nn.Module):
    """Merges the backbone's maps, from the coarsest down, into one."""

    def __init__(self, channels: Sequence[int], width: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(
            nn.Sequential(nn.Conv2d(count, width, 1, bias=False), nn.BatchNorm2d(width)) for count in channels
        )
        self.smooth = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU(inplace=True)
        )

    def forward(self, maps: list[Tensor], shape: tuple[int, int]) -> Tensor:
        *finer, merged = [lateral(features) for lateral, features in zip(self.laterals, maps, strict=True)]
        for features in reversed(finer):
            merged = features + functional.interpolate(merged, features.shape[2:])
        return self.smooth(merged if merged.shape[2:] == shape else functional.interpolate(merged, shape))


class FasterRCNN(nn.Module):
    def __init__(
        self, normalize: Normalize, backbone: Backbone, rpn: ProposalNetwork, head: BoxHead, width: int, targets: int
    ) -> None:
        super().__init__()
        self.normalize, self.backbone, self.rpn, self.head = normalize, backbone, rpn, head
        self.neck = Neck(backbone.channels, width)
        self.image_head = nn.Conv2d(width, targets, 1)  # only a training signal; the boxes alone classify

    def features(self, images: Tensor) -> Tensor:
        shape = -(-images.shape[2] // self.rpn.stride), -(-images.shape[3] // self.rpn.stride)
        return self.neck(self.backbone(self.normalize(images)), shape)

    def forward(self, images: Tensor) -> Detections:
        features = self.features(images)
        outputs = self.rpn(features)
        with full_precision(images):
            regions, objectness = self.rpn.propose(outputs, features.shape[2], features.shape[3])
        boxes, logits = self.head(features, regions)
        with full_precision(images):
            scores = (objectness[..., None] * exact_sigmoid(logits)).sqrt()
            classes = torch.arange(scores.shape[2], device=scores.device).expand_as(scores)
            boxes = clip(boxes, images.shape[2], images.shape[3])[:, :, None].expand(-1, -1, scores.shape[2], -1)
            return select(Detections(boxes.flatten(1, 2), scores.flatten(1), classes.flatten(1)), self.rpn.proposals)

    def losses(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        features = self.features(images)
        outputs, (rows, columns) = self.rpn(features), features.shape[2:]
        with full_precision(images), torch.no_grad():
            proposals, _ = self.rpn.propose(outputs, rows, columns)
            regions = torch.cat([proposals, jittered(targets, max(4, self.rpn.proposals // 4))], 1)
        return {
            **self.rpn.losses(outputs, targets, rows, columns),
            **self.head.losses(features, regions, targets),
            "image": 0.5 * image_loss(pool(self.image_head(features).float()), targets.truth),
        }
