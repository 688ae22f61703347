"""From many scored boxes to the final ones: NMS, box voting, and the fusion of several views.

With `exclusive`, a place holds one finding, so boxes compete whatever their class. Without it, only within a class.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from detect.models.faster_rcnn.boxes import iou_matrix, nms, take
from detect.models.outputs import Detections

NMS_IOU = 0.4  # above this, two boxes are one finding
_NMS_ROUNDS = 8
_CANDIDATES = 2  # for each box kept
_VOTING_IOU = 0.6
_LEAST_VOTE = 1e-12  # so that a box whose score is 0 stays where it is
_TIE_BREAK = 0.001  # the share of a fused score that picks the leader among matching boxes


def candidates(boxes: Tensor, scores: Tensor, exclusive: bool) -> Detections[Tensor]:
    """From boxes `[B, P, 4]` with scores `[B, P, K]`: each box as its likeliest class, or once for every class."""
    if exclusive:
        return Detections(boxes, scores.amax(2), scores.argmax(2))
    classes = torch.arange(scores.shape[2], device=scores.device).expand_as(scores)
    repeated = boxes[:, :, None].expand(-1, -1, scores.shape[2], -1)
    return Detections(repeated.flatten(1, 2), scores.flatten(1), classes.flatten(1))


def select(found: Detections[Tensor], count: int, exclusive: bool) -> Detections[Tensor]:
    """NMS, with box voting: each box that stays moves to the score-weighted mean of those that match it."""
    found = _best(found, _CANDIDATES * count)
    ious = _competing_ious(found, exclusive)
    votes = (ious > _VOTING_IOU) * (found.scores[:, None].float().square() + _LEAST_VOTE)
    boxes = votes @ found.boxes / votes.sum(2, keepdim=True).clamp(min=_LEAST_VOTE)
    scores = found.scores * nms(ious > NMS_IOU, _NMS_ROUNDS)
    return _best(Detections(boxes, scores, found.classes), count)


def fuse(views: Sequence[Detections[Tensor]], exclusive: bool) -> Detections[Tensor]:
    """Join the boxes of several models or views. A box scores the mean of each view's best match for it."""
    found = Detections(*(torch.cat(parts, 1) for parts in zip(*views, strict=True)))

    def agreed(tie_break: Tensor, any_class: bool) -> Tensor:
        support = (_competing_ious(found, any_class) > NMS_IOU) * found.scores[:, None]
        mean = support.unflatten(2, (len(views), -1)).amax(3).mean(2)
        return (1 - _TIE_BREAK) * mean + _TIE_BREAK * tie_break

    scores = agreed(found.scores, any_class=False)
    if exclusive:  # views that differ on the class still agree on the finding, and the best supported class leads
        scores = agreed(scores, any_class=True)
    return select(found._replace(scores=scores * (found.scores > 0)), views[0].scores.shape[1], exclusive)


def _best(found: Detections[Tensor], count: int) -> Detections[Tensor]:
    scores, order = found.scores.topk(min(count, found.scores.shape[1]))
    return Detections(take(found.boxes, order), scores, found.classes.gather(1, order))


def _competing_ious(found: Detections[Tensor], any_class: bool) -> Tensor:
    ious = iou_matrix(found.boxes, found.boxes)
    return ious if any_class else ious * (found.classes[:, :, None] == found.classes[:, None])
