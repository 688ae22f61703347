"""Rescoring a slice by its neighbours: a real finding goes on into the next slice, and a false alarm seldom does."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from data_tools.pixels.geometry import overlaps
from detect.models.outputs import Classification, Detections, Outputs

_NEIGHBOUR_WEIGHT = 0.25  # for each of the two; the rest is the slice's own
_SAME_FINDING_IOU = 0.1  # low, as a finding changes its shape from slice to slice


def of_image(outputs: Outputs, number: int) -> Outputs:
    """One image of a batch, as a batch of one."""
    return {model: _like(output, [part[number : number + 1] for part in output]) for model, output in outputs.items()}


def joined(batches: Sequence[Outputs]) -> Outputs:
    return {
        model: _like(first, map(np.concatenate, zip(*(batch[model] for batch in batches), strict=True)))
        for model, first in batches[0].items()
    }


def _like(output: Any, parts: Iterable[np.ndarray]) -> Any:
    return type(output)(*parts)


def rescored(around: Sequence[Outputs], any_class: bool) -> Outputs:
    """The middle one of three slices, each a batch of one. It is given again for a neighbour that it lacks.

    With `any_class`, a box is supported by one of another class too.
    """
    _, own, _ = around
    neighbours = [other for other in around if other is not own]
    if not neighbours:
        return own
    found: Outputs = {}
    for model, output in own.items():
        others: list = [other[model] for other in neighbours]
        if isinstance(output, Classification):
            found[model] = output._replace(scores=_blend(output.scores, [other.scores for other in others]))
        else:
            found[model] = _rescored_boxes(output, others, any_class)
    return found


def _rescored_boxes(
    own: Detections[np.ndarray], others: list[Detections[np.ndarray]], any_class: bool
) -> Detections[np.ndarray]:
    def support(other: Detections[np.ndarray]) -> np.ndarray:
        same = overlaps(own.boxes[0], other.boxes[0]) > _SAME_FINDING_IOU
        if not any_class:
            same &= other.classes == own.classes.T
        return (same * other.scores).max(1)

    scores = _blend(own.scores, [support(other) for other in others]) * (own.scores > 0)
    order = np.argsort(-scores[0], kind="stable")
    return Detections(own.boxes[:, order], scores[:, order], own.classes[:, order])


def _blend(own: np.ndarray, others: list[np.ndarray]) -> np.ndarray:
    own_weight = 1 - _NEIGHBOUR_WEIGHT * len(others)
    return own_weight * own.astype(float) + _NEIGHBOUR_WEIGHT * np.sum(others, 0, dtype=float)
