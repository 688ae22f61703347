"""Each model's score for a chosen endpoint, with its calibration and threshold from validation."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from data_tools.task import column
from detect.evaluation.calibration import Point, Points, logit, probability
from detect.evaluation.evidence import Evidence
from detect.evaluation.operating import LEAST_BOX_THRESHOLD, NO_BOX, OperatingPoints, or_of_images
from detect.evaluation.question import ENDPOINT, Endpoint
from detect.evaluation.rules import Rule
from detect.evaluation.tables import LEVELS, MODELS, Columns, Predictions

_OPEN_UNIT = (np.finfo(float).tiny, np.nextafter(1, 0))  # keeps the logarithms of 0 and 1 finite


@dataclass(frozen=True)
class EndpointPoints:
    endpoint: Endpoint
    operating: OperatingPoints  # of the classes
    points: dict[str, Points]  # by level

    @classmethod
    def fit(cls, endpoint: Endpoint, evidence: Evidence, operating: OperatingPoints) -> EndpointPoints:
        fitted = cls(endpoint, operating, {level: {} for level in LEVELS})
        scores = operating.with_fusion(evidence.scores, endpoint.task)
        fitted._fit_level("image", scores, evidence)
        fitted._fit_level("patient", operating.pool(scores, evidence.patient_of_image, endpoint.task), evidence)
        return fitted

    def _fit_level(self, level: str, by_class: Columns, evidence: Evidence) -> None:
        truth = self.endpoint.truth_from(evidence.truth[level])
        rule = Rule.parse(self.operating.rule)
        points = self.points[level]
        for model in MODELS:
            scores = self._scores(model, by_class, level)
            if scores is None:
                continue
            is_box = model == "detector" and self._has_classes(model, by_class) and not self.endpoint.rival
            point = Point.fit(scores, truth, rule, NO_BOX if is_box else 0)
            if is_box and point.bounded:
                point = point.model_copy(update={"threshold": max(point.threshold, LEAST_BOX_THRESHOLD)})
            name = column(model, "score", ENDPOINT)
            points[name] = point if level == "image" else or_of_images(point, self.points["image"][name])

    def apply(self, by_class: Mapping[str, np.ndarray], level: str) -> Columns:
        """The endpoint's columns, from that level's scores with fusion."""
        result: Columns = {}
        for model in MODELS:
            scores = self._scores(model, by_class, level)
            if scores is not None:
                point = self.points[level][column(model, "score", ENDPOINT)]
                result |= point.columns(scores, model, ENDPOINT)
        return result

    def _has_classes(self, model: str, by_class: Mapping[str, np.ndarray]) -> bool:
        return all(name in by_class for name in class_columns(self.endpoint, model))

    def _scores(self, model: str, by_class: Mapping[str, np.ndarray], level: str) -> np.ndarray | None:
        names = class_columns(self.endpoint, model)
        has_classes = self._has_classes(model, by_class)
        if has_classes and not self.endpoint.rival:
            return by_class[names[0]]
        if model == "fused":
            return self._fused(by_class, level)
        if not has_classes:
            return by_class.get(column(model, "score", ENDPOINT))  # another tool's own
        first, second = (by_class[name] for name in names)
        if not all(self.operating.points["image"][name].bounded for name in names):
            return first - second
        if model == "detector":  # a ratio would make much of two boxes that are both too weak to mean anything
            return (1 + (first - second)) / 2
        log_odds = np.log if self.endpoint.task.softmax else logit
        return probability(log_odds(first.clip(*_OPEN_UNIT)) - log_odds(second.clip(*_OPEN_UNIT)))

    def _fused(self, by_class: Mapping[str, np.ndarray], level: str) -> np.ndarray | None:
        log_odds = []
        for model in ("detector", "classifier"):
            scores = self._scores(model, by_class, level)
            if scores is None:
                return None
            log_odds.append(self.points[level][column(model, "score", ENDPOINT)].logits(scores))
        return probability(np.mean(log_odds, 0))


def class_columns(endpoint: Endpoint, model: str) -> list[str]:
    """The scores that a model's score for the endpoint is made from."""
    targets = [endpoint.target, endpoint.rival] if endpoint.rival else [endpoint.target]
    return [column(model, "score", target) for target in targets]


def lacking_columns(endpoint: Endpoint, predictions: Predictions) -> list[str]:
    """What keeps any of the models from being scored on the endpoint."""
    models = [model for model in predictions.models if column(model, "score", ENDPOINT) not in predictions.images]
    return [name for model in models for name in class_columns(endpoint, model) if name not in predictions.images]
