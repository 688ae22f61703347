"""All metrics of one source of predictions, at the three levels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from data_tools.task import ANY, Task
from detect.evaluation import challenge
from detect.evaluation.boxes import BoxMatches
from detect.evaluation.classification import Metrics, binary_metrics, classification_metrics, target_metrics
from detect.evaluation.cohort import Cohort
from detect.evaluation.endpoint import EndpointPoints
from detect.evaluation.intervals import Estimate, Scale, Uncertain
from detect.evaluation.lesions import Lesions
from detect.evaluation.operating import OperatingPoints
from detect.evaluation.question import ENDPOINT, Endpoint
from detect.evaluation.resampling import Resamples, ratio
from detect.evaluation.tables import LEVELS, Columns, Predictions

__all__ = ["Cohort", "Key", "Measured", "Results", "baselines", "decide", "measure", "metric_table"]

ALWAYS_POSITIVE = "always positive"


class Key(NamedTuple):
    model: str
    level: str
    metric: str


Results = dict[tuple[str, str, str], Estimate]  # by Key, or by a plain tuple of the same


@dataclass(frozen=True)
class Measured:
    cohort: Cohort
    operating: OperatingPoints
    predictions: Predictions  # with probabilities and decisions
    columns: dict[str, Columns]  # by level
    matches: BoxMatches | None
    results: Results
    lesions: Lesions | None = None


def decide(
    predictions: Predictions, operating: OperatingPoints, task: Task, endpoint: EndpointPoints | None = None
) -> Predictions:
    """The predictions with fusion, probabilities and decisions."""
    columns = decided(operating.with_fusion(predictions.scores(), task), "image", operating, task, endpoint)
    images = pd.DataFrame({"image_id": predictions.images["image_id"].to_numpy(), **columns})
    return Predictions(images, predictions.boxes)


def decided(
    scores: Columns, level: str, operating: OperatingPoints, task: Task, endpoint: EndpointPoints | None
) -> Columns:
    """A level's columns, from its scores with fusion."""
    columns = operating.apply(scores, task, level)
    return columns | endpoint.apply(scores, level) if endpoint else columns


def measure(
    cohort: Cohort,
    raw: Predictions,
    operating: OperatingPoints,
    loose_iou: float,
    endpoint: EndpointPoints | None = None,
) -> Measured:
    task = cohort.task
    aligned = Predictions(raw.images.set_index("image_id").loc[cohort.images["image_id"]].reset_index(), raw.boxes)
    predictions = decide(aligned, operating, task, endpoint)
    patient_scores = operating.pool(operating.with_fusion(aligned.scores(), task), cohort.patient_of_image, task)
    columns = {
        "image": {name: values.to_numpy() for name, values in predictions.images.items()},
        "patient": decided(patient_scores, "patient", operating, task, endpoint),
    }
    results: Results = {}
    for model in predictions.models:
        for level in LEVELS:
            table, resamples = cohort.level(level)
            if endpoint:
                found = target_metrics(endpoint.endpoint.truth(table), columns[level], model, ENDPOINT, resamples)
                results |= _keyed(model, level, _of_endpoint(found))
            results |= _keyed(
                model, level, classification_metrics(table, columns[level], model, task, resamples, level)
            )
        if cohort.of_challenge and (predicted := challenge.probabilities(columns["patient"], model)) is not None:
            results |= _challenge_loss(cohort, model, predicted)

    matches = None
    lesions = None
    if raw.boxes is not None and "detector" in predictions.models:
        matches = BoxMatches(cohort.images, cohort.boxes, raw.boxes, task.findings, loose_iou, ignored=cohort.ignored)
        threshold = operating.box_threshold()
        results |= _keyed("detector", "box", matches.metrics(cohort.resamples, threshold))
        results[Key("detector", "image", "box_on_finding")] = matches.on_finding(cohort.resamples, threshold)
        if lesions := Lesions.of(cohort.images, matches, cohort.numbered, threshold):
            results |= _keyed("detector", "box", lesions.metrics(cohort.resamples))
    return Measured(cohort, operating, predictions, columns, matches, results, lesions)


def baselines(cohort: Cohort, endpoint: Endpoint | None = None) -> Results:
    """What calling everything positive would score and, in the challenge, the best constant guess."""
    results: Results = {}
    for level in LEVELS:
        table, resamples = cohort.level(level)
        if endpoint:
            results |= _keyed(ALWAYS_POSITIVE, level, _of_endpoint(_all_called(endpoint.truth(table), resamples)))
        if cohort.task.has_any:
            results |= _keyed(ALWAYS_POSITIVE, level, _all_called(cohort.task.truth(table)[ANY].to_numpy(), resamples))
    return results | _challenge_loss(cohort, challenge.BEST_CONSTANT) if cohort.of_challenge else results


def _challenge_loss(cohort: Cohort, model: str, predicted: np.ndarray | None = None) -> Results:
    """On the studies whose vertebrae are all known. Without predictions, that of the best constant."""
    patients, resamples = cohort.level("patient")
    truth = challenge.true_rows(patients)
    known = ~np.isnan(truth).any(1)
    truth = truth[known]
    if not truth.any():
        return {}
    losses = challenge.losses(truth, challenge.best_constant(truth) if predicted is None else predicted[known])
    resamples = resamples.of(known)
    mean = ratio(resamples.total(losses), resamples.total(np.ones(len(losses))))
    return {Key(model, "patient", challenge.METRIC): Estimate(mean, resamples.effective_patients, scale=Scale.RATE)}


def _all_called(truth: np.ndarray, resamples: Resamples) -> Metrics:
    ones = np.ones(len(truth))
    found = binary_metrics(truth, scores=ones, probabilities=ones, decisions=ones, resamples=resamples)
    for name in ("auroc", "sensitivity", "specificity"):  # the same on any patients, so there is no doubt
        found[name] = found[name].without_interval()
    return found


def _of_endpoint(metrics: Metrics) -> Metrics:
    return {f"{name}:{ENDPOINT}": estimate for name, estimate in metrics.items()}


def _keyed(model: str, level: str, metrics: dict[str, Estimate]) -> Results:
    return {Key(model, level, name): estimate for name, estimate in metrics.items()}


def metric_table(results: Mapping[tuple[str, str, str], Uncertain], p_values: bool = False) -> pd.DataFrame:
    rows = [(*key, found.value, *found.interval) for key, found in results.items()]
    table = pd.DataFrame(rows, columns=[*Key._fields, "value", "low", "high"])
    if p_values:
        table["p_value"] = [found.p_value for found in results.values()]
    table["note"] = [found.why_undefined if np.isnan(found.value) else "" for found in results.values()]
    return table
