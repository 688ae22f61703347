"""Calibration, fusion and thresholds: everything that is fitted on validation after training."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError
from data_tools.files import atomic
from data_tools.settings import Settings
from data_tools.task import ANY, Task, column
from detect.evaluation.rules import Rule
from detect.evaluation.tables import MODELS, Predictions, pool_by_patient

LEVELS = ["image", "patient"]
Columns = dict[str, np.ndarray]
_DEFAULT_THRESHOLD = 0.5
_LEAST = 1e-7
_NO_BOX = 1e-3  # a weaker box tells no more than none, and its logit would be mostly rounding


def _logit(scores: np.ndarray, floor: float = _LEAST) -> np.ndarray:
    scores = scores.clip(floor, 1 - _LEAST)
    return np.log(scores / (1 - scores))


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))


class Point(Settings):
    """How one score becomes a probability and a decision."""

    slope: float = 1
    intercept: float = 0
    bounded: bool = True  # scores lie in [0, 1], and their logit is taken first
    floor: float = _LEAST  # lower scores count as this one
    threshold: float = _DEFAULT_THRESHOLD
    caveat: str = ""  # why it could not be fitted

    def logits(self, scores: np.ndarray) -> np.ndarray:
        return self.slope * (_logit(scores, self.floor) if self.bounded else scores) + self.intercept

    @classmethod
    def fit(cls, scores: np.ndarray, truth: np.ndarray, rule: Rule, floor: float = _LEAST) -> "Point":
        """Platt scaling. Its smoothed targets keep the fit finite when validation is perfectly separated."""
        from sklearn.linear_model import LogisticRegression

        known = ~np.isnan(truth)
        scores, positive = scores[known], truth[known] == 1
        bounded = bool(((scores >= 0) & (scores <= 1)).all())
        if positive.all() or not positive.any():
            lacking = "negative" if positive.any() else "positive"
            threshold = rule.value if rule.kind == "fixed" else _DEFAULT_THRESHOLD
            return cls(bounded=bounded, floor=floor, threshold=threshold, caveat=f"validation has no {lacking} case")
        inputs = _logit(scores, floor) if bounded else scores
        centre, spread = inputs.mean(), inputs.std() or 1
        soft = np.where(positive, (positive.sum() + 1) / (positive.sum() + 2), 1 / ((~positive).sum() + 2))
        fitted = LogisticRegression(C=1e4).fit(
            np.tile((inputs - centre) / spread, 2)[:, None], np.repeat([1, 0], len(soft)), np.append(soft, 1 - soft)
        )
        slope, middle = fitted.coef_[0, 0] / spread, fitted.intercept_[0]
        if slope <= 0:  # a useless model says the prevalence; calibration must not turn its ranking round
            slope, middle = 1e-6, _logit(soft.mean())
        return cls(
            slope=slope,
            intercept=middle - slope * centre,
            bounded=bounded,
            floor=floor,
            threshold=rule.pick(scores, positive),
        )


@dataclass(frozen=True)
class Evidence:
    """Validation scores and truth, without names: enough to pick thresholds by another rule later."""

    arrays: Columns

    @classmethod
    def gather(cls, dataset: Dataset, predictions: Predictions, task: Task | None = None) -> "Evidence":
        """`task` is the run's, where that has fewer findings than the dataset's."""
        from detect.evaluation.boxes import BoxMatches

        task = task or dataset.task
        scores = predictions.scores()
        images = dataset.images.set_index("image_id").loc[predictions.images["image_id"]].reset_index()
        patients = dataset.patients[dataset.patients["group"].isin(images["group"])]
        arrays = {f"image/{name}": values for name, values in scores.items()}
        arrays["patient_of_image"] = pd.Index(patients["group"]).get_indexer(images["group"])
        for level, table in zip(LEVELS, (images, patients), strict=True):
            arrays |= {f"truth/{level}/{t}": values.to_numpy(float) for t, values in task.truth(table).items()}
        # With a finding on every image, only the boxes themselves can set the detector's threshold.
        if predictions.boxes is not None and len(predictions.boxes) and not (images["status"] == "negative").any():
            matches = BoxMatches(images, dataset.boxes, predictions.boxes, task.findings, ignored=dataset.ignored)
            if matches.hit.any():
                missed = len(matches.true) - matches.hit.sum()
                arrays["box_threshold"] = np.array(
                    [Rule("f1").pick(matches.found["score"].to_numpy(), matches.hit, missed)]
                )
        return cls(arrays)

    def save(self, path: Path) -> None:
        with atomic(path) as partial:
            partial.write_bytes(save({name: np.ascontiguousarray(values) for name, values in self.arrays.items()}))

    @classmethod
    def load(cls, path: Path) -> "Evidence":
        try:
            return cls(load_file(path))
        except (OSError, SafetensorError) as error:
            raise UserError(f"{path} is missing or damaged, so no other threshold can be picked.") from error


class OperatingPoints(Settings):
    rule: str
    points: dict[str, dict[str, Point]]  # by level, then by the name of the score's column

    @classmethod
    def fit(cls, evidence: Evidence, task: Task, rule: str) -> "OperatingPoints":
        try:
            parsed = Rule.parse(rule)
        except ValueError as error:
            raise UserError(f"--threshold {rule}: {error}.") from None
        arrays = evidence.arrays
        scores = {key[6:]: values for key, values in arrays.items() if key.startswith("image/")}

        def fit_level(level: str, columns: Mapping[str, np.ndarray]) -> dict[str, Point]:
            return {
                name: Point.fit(columns[name], arrays[f"truth/{level}/{target}"], parsed, floor)
                for model, floor in zip(MODELS, (_NO_BOX, _LEAST, _LEAST), strict=True)
                for target in task.targets
                if (name := column(model, "score", target)) in columns
            }

        points = fit_level("image", scores)
        fused = _fuse(scores, points, task)
        points |= fit_level("image", fused)
        if (whole := points.get("detector_score")) is not None:
            if "box_threshold" in arrays and parsed.kind != "fixed":
                caveat = "validation has no negative image, so the threshold gives the best F1 of boxes"
                whole = whole.model_copy(update={"threshold": float(arrays["box_threshold"][0]), "caveat": caveat})
            # One threshold, above zero, for all classes: an image is positive exactly when it shows a box.
            shared = {"threshold": max(whole.threshold, 1e-9) if whole.bounded else whole.threshold}
            points["detector_score"] = whole
            points |= {n: p.model_copy(update=shared) for n, p in points.items() if n.startswith("detector_")}
        pooled = pool_by_patient(scores | fused, arrays["patient_of_image"])
        # Where patients cannot be fitted, a patient is positive exactly when one of their images is.
        patients = {
            name: points[name].model_copy(update={"caveat": f"{point.caveat}, so as for images"})
            if point.caveat
            else point
            for name, point in fit_level("patient", pooled).items()
        }
        return cls(rule=rule, points={"image": points, "patient": patients})

    def explain(self) -> str:
        return str(Rule.parse(self.rule))

    def box_threshold(self) -> float:
        return self.points["image"]["detector_score"].threshold

    def apply(self, scores: Mapping[str, np.ndarray], task: Task, level: str = "image") -> Columns:
        """Raw scores with fusion, probabilities and decisions: the columns of a predictions table."""
        points = self.points[level]
        result: Columns = {}
        scores = {**scores, **(_fuse(scores, points, task) if level == "image" else {})}
        for model in MODELS:
            targets = [target for target in task.targets if column(model, "score", target) in scores]
            found: dict[tuple[str, str], Any] = {}
            for target in targets:
                name = column(model, "score", target)
                found["score", target] = scores[name]
                found["probability", target] = _sigmoid(points[name].logits(scores[name]))
                found["positive", target] = (scores[name] >= points[name].threshold).astype(np.int8)
            if task.exclusive and task.classes and set(task.classes) <= set(targets):
                best = np.array(task.findings, object)[np.argmax([found["score", name] for name in task.findings], 0)]
                found["class", ANY] = np.where(found["positive", ANY], best, task.negative) if ANY in targets else best
                if task.softmax:
                    total = sum(found["probability", name] for name in task.classes)
                    for name in task.classes:
                        found["probability", name] = found["probability", name] / total
                        found["positive", name] = (found["class", ANY] == name).astype(np.int8)
            result |= {column(model, kind, target): values for (kind, target), values in found.items()}
        return result


def _fuse(scores: Mapping[str, np.ndarray], points: Mapping[str, Point], task: Task) -> Columns:
    """The mean of the two calibrated log-odds. It has no weight of its own that could overfit."""
    fused = {}
    for target in task.targets:
        names = [column(model, "score", target) for model in ("detector", "classifier")]
        if all(name in scores for name in names):
            first, second = (points[name].logits(scores[name]) for name in names)
            fused[column("fused", "score", target)] = _sigmoid((first + second) / 2)
    return fused
