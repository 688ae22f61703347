"""The region proposal network."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from detect.models.faster_rcnn.anchors import CLAIMED, anchors_at, anchors_on, match
from detect.models.faster_rcnn.boxes import clip, decode, iou, iou_matrix, nms, take
from detect.models.faster_rcnn.losses import box_loss, quality_loss
from detect.models.layers import full_precision
from detect.models.network import Targets

_CANDIDATES = 4  # for each proposal kept
_NMS_IOU = 0.7
_NMS_ROUNDS = 2  # proposals need only be varied, not exactly those of greedy NMS
_SURVIVOR_BONUS = 100  # more than logits differ by
_LEAST_QUALITY = 0.1  # a claimed anchor is never taught that it is background
_INITIAL_SPREAD = 0.01  # of the last layer's weights, so that boxes start as their anchors
_INITIAL_LOGIT = -4.6  # one anchor in a hundred starts as a finding
_PER_ANCHOR = 5  # outputs: the objectness, then four deltas


class AnchorOutputs(NamedTuple):
    objectness: Tensor  # [B, A] logits
    deltas: Tensor  # [B, A, 4]
    rows: int  # of the feature map
    columns: int


class Proposals(NamedTuple):
    boxes: Tensor  # [B, P, 4]
    objectness: Tensor  # [B, P] logits


class ProposalNetwork(nn.Module):
    sizes: Tensor

    def __init__(self, channels: int, sizes: Sequence[float], stride: int, proposals: int) -> None:
        super().__init__()
        self.stride = stride
        self.proposals = proposals
        self.register_buffer("sizes", torch.tensor(sizes, dtype=torch.float32), persistent=False)
        self.tower = nn.Sequential(nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU(inplace=True))
        self.output = nn.Linear(channels, len(sizes) * _PER_ANCHOR)
        nn.init.normal_(self.output.weight, std=_INITIAL_SPREAD)
        nn.init.zeros_(self.output.bias)
        nn.init.constant_(self.output.bias[::_PER_ANCHOR], _INITIAL_LOGIT)

    def forward(self, features: Tensor) -> AnchorOutputs:
        batch, _, rows, columns = features.shape
        hidden = self.tower(features).permute(0, 2, 3, 1)
        with full_precision(hidden):
            outputs = self.output(hidden.float()).reshape(batch, -1, _PER_ANCHOR)
        return AnchorOutputs(objectness=outputs[..., 0], deltas=outputs[..., 1:], rows=rows, columns=columns)

    def _boxes(self, anchors: AnchorOutputs, index: Tensor) -> Tensor:
        return decode(anchors_at(index, self.sizes, anchors.columns, self.stride), take(anchors.deltas, index))

    def propose(self, anchors: AnchorOutputs) -> Proposals:
        """The best distinct boxes."""
        logits, index = anchors.objectness.topk(min(_CANDIDATES * self.proposals, anchors.objectness.shape[1]))
        boxes = clip(self._boxes(anchors, index), anchors.rows * self.stride, anchors.columns * self.stride)
        keep = nms(iou_matrix(boxes, boxes) > _NMS_IOU, _NMS_ROUNDS)
        # Suppressed boxes go to the back, where they fill any places that are left.
        best = (logits + _SURVIVOR_BONUS * keep).topk(min(self.proposals, logits.shape[1])).indices
        return Proposals(take(boxes, best), logits.gather(1, best))

    def losses(self, anchors: AnchorOutputs, targets: Targets) -> dict[str, Tensor]:
        grid = self.sizes, anchors.rows, anchors.columns, self.stride
        index, claimed = match(targets.boxes, targets.valid, *grid)
        index = index.flatten(1)
        claimed = claimed.flatten(1)
        true = targets.boxes[:, :, None].expand(-1, -1, CLAIMED, -1).flatten(1, 2)
        predicted = self._boxes(anchors, index)
        may_be_background = targets.complete[:, None]
        if targets.has_ignored:
            may_be_background = may_be_background & ~anchors_on(targets.ignored, *grid)

        fit = iou(predicted.detach(), true).clamp(min=_LEAST_QUALITY) * claimed
        quality = torch.zeros_like(anchors.objectness).scatter_reduce(1, index, fit, "amax")
        count = claimed.sum().clamp(min=CLAIMED)
        return {
            "objectness": quality_loss(anchors.objectness, quality, may_be_background | (quality > 0)) / count,
            "proposal_box": box_loss(predicted, true, claimed) / count,
        }
