"""The whole detector."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from detect.models.backbone import Backbone
from detect.models.faster_rcnn.boxes import clip
from detect.models.faster_rcnn.losses import projection_loss
from detect.models.faster_rcnn.roi_head import DELTAS, BoxHead, jittered
from detect.models.faster_rcnn.rpn import ProposalNetwork
from detect.models.faster_rcnn.selection import candidates, select
from detect.models.layers import Normalize, full_precision, image_loss, pool
from detect.models.network import ClassRows, Network, Targets, rows_of
from detect.models.outputs import Detections
from detect.models.scores import sigmoid
from detect.models.specification import DETECTOR, Blueprint, Specification

IMAGE_LOSS_WEIGHT = 0.5  # it helps the backbone, and must not outweigh the boxes
PROJECTION_LOSS_WEIGHT = 0.5
_INITIAL_MAP_LOGIT = -4.0  # one cell in fifty starts as a finding
_PROPOSALS_PER_JITTERED = 4
_FEWEST_JITTERED = 4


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


def _map_head(width: int) -> nn.Module:
    head = nn.Conv2d(width, 1, 1)
    nn.init.constant_(head.get_parameter("bias"), _INITIAL_MAP_LOGIT)
    return head


class FasterRCNN(Network):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.task = blueprint.task
        self.exclusive_boxes = blueprint.exclusive_boxes
        self.soften_logits = blueprint.soften_logits
        # The order of building decides which weights a seed gives.
        rpn = ProposalNetwork(blueprint.width, blueprint.anchors, blueprint.stride, blueprint.proposals)
        head = BoxHead(blueprint.width, len(blueprint.task.findings), blueprint.stride)
        self.normalize = Normalize.of(blueprint)
        self.backbone = Backbone(
            blueprint.backbone,
            blueprint.channels,
            blueprint.weights,
            stride=blueprint.stride,
            size=blueprint.size,
            last_stride=blueprint.last_stride,
        )
        self.rpn = rpn
        self.head = head
        self.neck = Neck(self.backbone.channels, blueprint.width)
        # Only training signals: the boxes alone classify.
        self.image_head = nn.Conv2d(blueprint.width, len(blueprint.task.targets), 1)
        self.map_head = _map_head(blueprint.width) if blueprint.segments else None

    def features(self, images: Tensor) -> Tensor:
        rows, columns = (math.ceil(side / self.rpn.stride) for side in images.shape[2:])
        return self.neck(self.backbone(self.normalize(images)), (rows, columns))

    def forward(self, images: Tensor) -> Detections[Tensor]:
        features = self.features(images)
        anchors = self.rpn(features)
        with full_precision(images):
            proposals = self.rpn.propose(anchors)
        refined = self.head(features, proposals.boxes)
        with full_precision(images):
            objectness = sigmoid(proposals.objectness, self.soften_logits)
            scores = (objectness[..., None] * sigmoid(refined.logits, self.soften_logits)).sqrt()
            boxes = clip(refined.boxes, images.shape[2], images.shape[3])
            return select(candidates(boxes, scores, self.exclusive_boxes), self.rpn.proposals, self.exclusive_boxes)

    def losses(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        features = self.features(images)
        anchors = self.rpn(features)
        with full_precision(images), torch.no_grad():
            count = max(_FEWEST_JITTERED, self.rpn.proposals // _PROPOSALS_PER_JITTERED)
            regions = torch.cat([self.rpn.propose(anchors).boxes, jittered(targets, count)], 1)
        losses = self.head.losses(features, regions, targets)
        losses["image"] = IMAGE_LOSS_WEIGHT * image_loss(pool(self.image_head(features).float()), targets.truth)
        if self.map_head:
            logits = self.map_head(features)[:, 0].float()
            losses["projection"] = PROJECTION_LOSS_WEIGHT * projection_loss(logits, targets, anchors.grid)
        return self.rpn.losses(anchors, targets) | losses

    def class_rows(self) -> ClassRows:
        return rows_of("head.output", [*[None] * DELTAS, *self.task.findings]) | rows_of(
            "image_head", self.task.targets
        )


COMPACT = Specification(
    name="compact", title="a compact Faster R-CNN", role=DETECTOR, build=FasterRCNN, head_learning_rate=1e-3, light=True
)
