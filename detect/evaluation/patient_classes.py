"""Classes that only patients have: from each image's hints to a patient's scores and decisions."""

from collections.abc import Mapping
from itertools import product

import numpy as np

from data_tools.task import Task, column
from detect.evaluation.calibration import Point, Points, probability
from detect.evaluation.rules import Rule
from detect.evaluation.tables import MODELS, Columns


def class_scores(scores: Mapping[str, np.ndarray], of_images: Points, task: Task) -> Columns:
    """For each image, the chance of a finding by each model, times the chance that it is of a patient class."""
    joint = {}
    for model, name in product(MODELS, task.patient_classes):
        finding = column(model, "score")
        hint = column("classifier", "hint", name)
        if finding in scores and hint in scores:
            chance = probability(of_images[finding].logits(scores[finding]))
            joint[column(model, "score", name)] = chance * scores[hint]
    return joint


def class_points(pooled: Columns, truth: Columns, task: Task, rule: Rule) -> Points:
    """A model's patient classes share one calibration and threshold, as each has few patients."""
    points: Points = {}
    for model in MODELS:
        names = [column(model, "score", name) for name in task.patient_classes]
        if names and all(name in pooled for name in names):
            scores = np.concatenate([pooled[name] for name in names])
            point = Point.fit(scores, np.concatenate([truth[name] for name in task.patient_classes]), rule)
            points |= dict.fromkeys(names, point)
    return points


def class_columns(
    pooled: Mapping[str, np.ndarray], points: Points, flagged: np.ndarray | None, model: str, task: Task
) -> Columns:
    """A patient who is called negative has none of the patient classes."""
    result: Columns = {}
    for target in task.patient_classes:
        if (name := column(model, "score", target)) in pooled and flagged is not None:
            result |= points[name].columns(pooled[name], model, target)
            result[column(model, "positive", target)] &= flagged
    return result
