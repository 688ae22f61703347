"""What comes out of the networks: tensors inside them, arrays from an engine. Needs no torch."""

from typing import NamedTuple

import numpy as np


class Detections[Array](NamedTuple):
    """D boxes an image, best first. Unused places have the score 0."""

    boxes: Array  # [B, D, 4]
    scores: Array  # [B, D], float64
    classes: Array  # [B, D], places in Task.findings


class Classification[Array](NamedTuple):
    scores: Array  # [B, K], float64: of Task.targets, and then the hints of Task.patient_classes
    heat: Array  # [B, h, w], the class activation map of the likeliest finding


Outputs = dict[str, Detections[np.ndarray] | Classification[np.ndarray]]  # of a batch, by the model's name
