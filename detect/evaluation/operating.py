"""Calibration, fusion and thresholds: everything that is fitted on validation after training."""

from collections.abc import Mapping

import numpy as np

from data_tools.errors import UserError
from data_tools.settings import Settings
from data_tools.task import Task, column
from detect.evaluation.calibration import NO_POSITIVE, Point, Points, probability
from detect.evaluation.evidence import Evidence
from detect.evaluation.patient_classes import class_columns, class_points, class_scores
from detect.evaluation.rules import Rule
from detect.evaluation.tables import MODELS, POOLINGS, TITLES, Columns, pool_by_patient

__all__ = ["Evidence", "OperatingPoints", "Point"]

_DETECTOR = column("detector", "score")
NO_BOX = 1e-3  # a weaker box tells no more than none, and its logit would be mostly rounding
LEAST_BOX_THRESHOLD = 1e-9  # an image without a box scores 0, and is never positive


class OperatingPoints(Settings):
    rule: str
    points: dict[str, Points]  # by level
    mixed_patients: bool = False  # classes exclude each other on an image, but not on a patient
    poolings: dict[str, str] = {}  # by model, where a patient's score is not the highest of their images'

    @classmethod
    def fit(cls, evidence: Evidence, task: Task, rule: str, poolings: dict[str, str] | None = None) -> OperatingPoints:
        """`poolings` are chosen here, unless they are given."""
        from detect.evaluation.pooling import choose_poolings  # predicting needs no statistics

        try:
            parsed = Rule.parse(rule)
        except ValueError as error:
            raise UserError(f"--threshold {rule}: {error}.") from None
        of_images = _image_points(evidence.scores, evidence, task, parsed)
        fused = _fuse(evidence.scores, of_images, task)
        of_images |= _image_points(fused, evidence, task, parsed)
        if _DETECTOR in of_images and evidence.box_threshold is not None and parsed.kind != "fixed":
            caveat = "validation has no negative image, so the threshold gives the best F1 of boxes"
            update = {"threshold": evidence.box_threshold, "caveat": caveat}
            of_images[_DETECTOR] = of_images[_DETECTOR].model_copy(update=update)

        if poolings is None:
            poolings = choose_poolings(evidence.scores | fused, evidence)
        pooled = pool_by_patient(evidence.scores | fused, evidence.patient_of_image, task, poolings)
        of_patients = _fit_points(pooled, evidence.truth["patient"], task, parsed)
        of_patients = {name: or_of_images(point, of_images[name]) for name, point in of_patients.items()}
        by_class = class_scores(evidence.scores | fused, of_images, task)
        pooled = pool_by_patient(by_class, evidence.patient_of_image, poolings=poolings)
        of_patients = _one_box_threshold(of_patients) | class_points(pooled, evidence.truth["patient"], task, parsed)
        return cls(
            rule=rule,
            points={"image": _one_box_threshold(of_images), "patient": of_patients},
            mixed_patients=evidence.mixed_patients,
            poolings=poolings,
        )

    def explain(self) -> str:
        return str(Rule.parse(self.rule))

    def explain_pooling(self) -> str:
        """To follow "A patient's score is"."""
        if not self.poolings:
            return "the highest of their images' scores"
        chosen = [f"{POOLINGS[name].words} for the {TITLES[model]}" for model, name in self.poolings.items()]
        return f"the highest of their images' scores, except where validation showed a gain: {', '.join(chosen)}"

    def box_threshold(self) -> float:
        return self.points["image"][_DETECTOR].threshold

    def with_fusion(self, scores: Mapping[str, np.ndarray], task: Task) -> Columns:
        """Of images."""
        return {**scores, **_fuse(scores, self.points["image"], task)}

    def pool(self, scores: Mapping[str, np.ndarray], patient: np.ndarray, task: Task) -> Columns:
        """Patients' scores, from those of their images with fusion."""
        by_class = class_scores(scores, self.points["image"], task)
        return pool_by_patient({**scores, **by_class}, patient, task, self.poolings)

    def apply(self, scores: Mapping[str, np.ndarray], task: Task, level: str = "image") -> Columns:
        """Raw scores with fusion, probabilities and decisions: the columns of a predictions table."""
        points = self.points[level]
        if level == "image":
            scores = self.with_fusion(scores, task)
        result: Columns = {}
        for model in MODELS:
            targets = [target for target in task.targets if column(model, "score", target) in scores]
            for target in targets:
                name = column(model, "score", target)
                result |= points[name].columns(scores[name], model, target)
            if task.exclusive and task.classes and set(task.classes) <= set(targets):
                called = result[column(model, "class")] = _one_class(result, model, task)
                if level == "image" or not self.mixed_patients:
                    result |= _following(called, result, model, task)
            if level == "patient":
                result |= class_columns(scores, points, result.get(column(model, "positive")), model, task)
        hints = [column("classifier", "hint", name) for name in task.patient_classes if level == "image"]
        return result | {name: scores[name] for name in hints if name in scores}


def or_of_images(of_patients: Point, of_images: Point) -> Point:
    """Where patients give no threshold, a patient is positive exactly when one of their images is."""
    if not of_patients.caveat:
        return of_patients
    return of_images.model_copy(update={"caveat": f"{of_patients.caveat}, so as for images"})


def _image_points(scores: Columns, evidence: Evidence, task: Task, rule: Rule) -> Points:
    """Where a finding is known of patients alone, an image is judged as a patient's highest is."""
    points = _fit_points(scores, evidence.truth["image"], task, rule)
    if lacking := [name for name, point in points.items() if point.caveat == NO_POSITIVE]:
        highest = pool_by_patient({name: scores[name] for name in lacking}, evidence.patient_of_image, task)
        for name, point in _fit_points(highest, evidence.truth["patient"], task, rule).items():
            if not point.caveat:
                points[name] = point.model_copy(
                    update={"caveat": "validation has no positive image, so as for patients"}
                )
    return points


def _fit_points(scores: Columns, truth: Columns, task: Task, rule: Rule) -> Points:
    points = {}
    for model in MODELS:
        floor = NO_BOX if model == "detector" else 0
        for target in task.targets:
            if (name := column(model, "score", target)) in scores:
                points[name] = Point.fit(scores[name], truth[target], rule, floor)
    return points


def _one_box_threshold(points: Points) -> Points:
    """All of the detector's classes share a threshold, so that a case is positive exactly when it shows a box."""
    if (whole := points.get(_DETECTOR)) is None:
        return points
    shared = {"threshold": max(whole.threshold, LEAST_BOX_THRESHOLD) if whole.bounded else whole.threshold}
    return points | {name: points[name].model_copy(update=shared) for name in points if name.startswith(_DETECTOR)}


def _fuse(scores: Mapping[str, np.ndarray], points: Points, task: Task) -> Columns:
    """The mean of the two calibrated log-odds. It has no weight of its own that could overfit."""
    fused = {}
    for target in task.targets:
        names = [column(model, "score", target) for model in ("detector", "classifier")]
        if all(name in scores for name in names):
            log_odds = [points[name].logits(scores[name]) for name in names]
            fused[column("fused", "score", target)] = probability(np.mean(log_odds, 0))
    return fused


def _one_class(columns: Columns, model: str, task: Task) -> np.ndarray:
    """The finding with the highest score, unless the case is called negative."""
    scores = [columns[column(model, "score", name)] for name in task.findings]
    best = np.array(task.findings, object)[np.argmax(scores, 0)]
    flagged = columns.get(column(model, "positive"))
    return best if flagged is None else np.where(flagged, best, task.negative)


def _following(called: np.ndarray, columns: Columns, model: str, task: Task) -> Columns:
    """The columns of each class, made to agree with the one class that was called."""
    result = {column(model, "positive", name): (called == name).astype(np.int8) for name in task.classes}
    if task.softmax:
        names = [column(model, "probability", name) for name in task.classes]
        total = sum(columns[name] for name in names)
        result |= {name: columns[name] / total for name in names}
    return result
