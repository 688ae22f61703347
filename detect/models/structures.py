"""What goes into and comes out of the networks."""

from typing import NamedTuple

from torch import Tensor


class Targets(NamedTuple):
    """The truth about a batch, padded to G boxes an image."""

    boxes: Tensor  # [B, G, 4]
    classes: Tensor  # [B, G], places in Task.findings
    valid: Tensor  # [B, G], false for padding, which comes last
    complete: Tensor  # [B], true if every finding has a box, so that the rest is background
    truth: Tensor  # [B, len(Task.targets)]: 1, 0, or -1 where it is not known


class Detections(NamedTuple):
    """D boxes an image, best first. Unused places have the score 0."""

    boxes: Tensor  # [B, D, 4]
    scores: Tensor  # [B, D]
    classes: Tensor  # [B, D]


class Classification(NamedTuple):
    scores: Tensor  # [B, len(Task.targets)]
    heat: Tensor  # [B, h, w], the class activation of the likeliest finding
