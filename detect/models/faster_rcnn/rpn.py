"""The region proposal network."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from detect.models.faster_rcnn.anchors import Grid, anchors_at, anchors_within, claim
from detect.models.faster_rcnn.boxes import clip, decode, iou, iou_matrix, nms, take
from detect.models.faster_rcnn.losses import box_loss, may_be_background, quality_loss
from detect.models.layers import full_precision
from detect.models.network import Targets

_CANDIDATES = 4  # for each proposal kept
_NMS_IOU = 0.7
_NMS_ROUNDS = 2  # proposals need only be varied, not exactly those of greedy NMS
_SURVIVOR_BONUS = 100  # more than logits differ by
_LEAST_QUALITY = 3  # that the losses are divided by: about one box's, so that a batch with none makes no leap
_INITIAL_SPREAD = 0.01  # of the last layer's weights, so that boxes start as their anchors
_INITIAL_LOGIT = -4.6  # one anchor in a hundred starts as a finding
_PER_ANCHOR = 5  # outputs: the objectness, then four deltas


class AnchorOutputs(NamedTuple):
    objectness: Tensor  # [B, A] logits
    deltas: Tensor  # [B, A, 4]
    grid: Grid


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
        return AnchorOutputs(objectness=outputs[..., 0], deltas=outputs[..., 1:], grid=Grid(rows, columns, self.stride))

    def _boxes(self, anchors: AnchorOutputs, index: Tensor) -> Tensor:
        return decode(anchors_at(index, self.sizes, anchors.grid.columns, self.stride), take(anchors.deltas, index))

    def propose(self, anchors: AnchorOutputs) -> Proposals:
        """The best distinct boxes."""
        logits, index = anchors.objectness.topk(min(_CANDIDATES * self.proposals, anchors.objectness.shape[1]))
        boxes = clip(self._boxes(anchors, index), anchors.grid.rows * self.stride, anchors.grid.columns * self.stride)
        keep = nms(iou_matrix(boxes, boxes) > _NMS_IOU, _NMS_ROUNDS)
        # Suppressed boxes go to the back, where they fill any places that are left.
        best = (logits + _SURVIVOR_BONUS * keep).topk(min(self.proposals, logits.shape[1])).indices
        return Proposals(take(boxes, best), logits.gather(1, best))

    def losses(self, anchors: AnchorOutputs, targets: Targets) -> dict[str, Tensor]:
        index, quality = self._assign(anchors, targets)
        true = targets.boxes[:, :, None].expand(-1, -1, index.shape[2], -1).flatten(1, 2)
        index = index.flatten(1)
        quality = quality.flatten(1)
        wanted = torch.zeros_like(anchors.objectness).scatter_reduce(1, index, quality, "amax")
        background = may_be_background(targets, anchors.grid).flatten(1).repeat_interleave(len(self.sizes), 1)
        total = quality.sum().clamp(min=_LEAST_QUALITY)
        return {
            "objectness": quality_loss(anchors.objectness, wanted, background | (wanted > 0)) / total,
            "proposal_box": box_loss(self._boxes(anchors, index), true, quality * targets.drawn[:, None]) / total,
        }

    @torch.no_grad()
    def _assign(self, anchors: AnchorOutputs, targets: Targets) -> tuple[Tensor, Tensor]:
        """For each true box, the numbers of the anchors that it claims, and the objectness that they are to learn."""
        index, on_box = anchors_within(targets.boxes, self.sizes, anchors.grid)
        predicted = self._boxes(anchors, index.flatten(1)).unflatten(1, index.shape[1:])
        places, quality = claim(
            index,
            usable=on_box & targets.valid[..., None],
            scores=anchors.objectness.gather(1, index.flatten(1)).view_as(index).sigmoid(),
            ious=iou(predicted, targets.boxes[:, :, None]),
            anchors=anchors.objectness.shape[1],
        )
        return index.gather(2, places), quality
