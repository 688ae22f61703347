"""From many scored boxes to the final ones."""

from collections.abc import Sequence

import torch
from torch import Tensor

from detect.models.faster_rcnn.boxes import overlap_matrix, survivors, take
from detect.models.structures import Detections

OVERLAP = 0.4  # above this, two boxes of one class are one finding
_VOTING_OVERLAP = 0.6
_ROUNDS = 8


def _best(found: Detections, count: int) -> Detections:
    scores, order = found.scores.topk(min(count, found.scores.shape[1]))
    return Detections(take(found.boxes, order), scores, found.classes.gather(1, order))


def _same_class_overlap(found: Detections) -> Tensor:
    return overlap_matrix(found.boxes, found.boxes) * (found.classes[:, :, None] == found.classes[:, None])


def select(found: Detections, count: int) -> Detections:
    """Suppress repeats, and move each box that stays to the score-weighted mean of those like it."""
    found = _best(found, 2 * count)
    overlap = _same_class_overlap(found)
    votes = (overlap > _VOTING_OVERLAP) * (found.scores[:, None].square() + 1e-12)
    boxes = votes @ found.boxes / votes.sum(2, keepdim=True).clamp(min=1e-12)
    return _best(Detections(boxes, found.scores * survivors(overlap > OVERLAP, _ROUNDS), found.classes), count)


def fuse(views: Sequence[Detections]) -> Detections:
    """Join the boxes of several models or views. A box scores the mean of each view's best match for it."""
    found = Detections(*(torch.cat(parts, 1) for parts in zip(*views, strict=True)))
    support = (_same_class_overlap(found) > OVERLAP) * found.scores[:, None]
    mean = support.unflatten(2, (len(views), -1)).amax(3).mean(2)
    # Matching boxes share that mean. A trace of its own score lets the surest of them lead.
    scores = (0.999 * mean + 0.001 * found.scores) * (found.scores > 0)
    return select(found._replace(scores=scores), views[0].scores.shape[1])
