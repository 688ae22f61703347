"""The region proposal network."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from detect.models.faster_rcnn.anchors import anchors_at, match
from detect.models.faster_rcnn.boxes import clip, decode, iou, overlap_matrix, survivors, take
from detect.models.faster_rcnn.losses import box_loss, quality_loss
from detect.models.layers import exact_sigmoid, full_precision
from detect.models.structures import Targets

_CANDIDATES = 4  # for each proposal kept
_OVERLAP = 0.7


class ProposalNetwork(nn.Module):
    sizes: Tensor

    def __init__(self, channels: int, sizes: Sequence[float], stride: int, proposals: int) -> None:
        super().__init__()
        self.stride, self.proposals = stride, proposals
        self.register_buffer("sizes", torch.tensor(sizes, dtype=torch.float32), persistent=False)
        self.tower = nn.Sequential(nn.Conv2d(channels, channels, 3, padding=1), nn.ReLU(inplace=True))
        self.output = nn.Linear(channels, len(sizes) * 5)
        nn.init.normal_(self.output.weight, std=0.01)
        with torch.no_grad():
            self.output.bias.zero_()[::5] = -4.6  # one anchor in a hundred starts as a finding

    def forward(self, features: Tensor) -> Tensor:
        """`[B, A, 5]`: each anchor's objectness and four deltas."""
        hidden = self.tower(features).permute(0, 2, 3, 1)
        with full_precision(hidden):
            return self.output(hidden.float()).reshape(hidden.shape[0], -1, 5)

    def _boxes(self, outputs: Tensor, index: Tensor, columns: int) -> Tensor:
        return decode(anchors_at(index, self.sizes, columns, self.stride), take(outputs, index)[..., 1:])

    def propose(self, outputs: Tensor, rows: int, columns: int) -> tuple[Tensor, Tensor]:
        """The best distinct boxes `[B, P, 4]` and their scores `[B, P]`."""
        logits, index = outputs[..., 0].topk(min(_CANDIDATES * self.proposals, outputs.shape[1]))
        boxes = clip(self._boxes(outputs, index, columns), rows * self.stride, columns * self.stride)
        keep = survivors(overlap_matrix(boxes, boxes) > _OVERLAP, rounds=2)
        # Suppressed boxes go to the back, where they fill any places that are left.
        best = (logits + 100 * keep).topk(min(self.proposals, logits.shape[1])).indices
        return take(boxes, best), exact_sigmoid(logits.gather(1, best))

    def losses(self, outputs: Tensor, targets: Targets, rows: int, columns: int) -> dict[str, Tensor]:
        index, claimed = match(targets.boxes, targets.valid, self.sizes, rows, columns, self.stride)
        true = targets.boxes[:, :, None].expand(-1, -1, index.shape[2], -1).flatten(1, 2)
        index, claimed = index.flatten(1), claimed.flatten(1)
        predicted = self._boxes(outputs, index, columns)

        logits = outputs[..., 0]
        overlap = iou(predicted.detach(), true).clamp(min=0.1) * claimed
        quality = torch.zeros_like(logits).scatter_reduce(1, index, overlap, "amax")
        count = claimed.sum().clamp(min=index.shape[1] // targets.valid.shape[1])
        return {
            "objectness": quality_loss(logits, quality, targets.complete[:, None] | (quality > 0)) / count,
            "proposal_box": 2 * box_loss(predicted, true, claimed) / count,
        }
