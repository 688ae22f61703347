"""All metrics of one source of predictions, at the three levels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from data_tools.task import ANY, Task
from detect.evaluation.boxes import BoxMatches
from detect.evaluation.classification import binary_metrics, classification_metrics
from detect.evaluation.cohort import Cohort
from detect.evaluation.intervals import Estimate, Uncertain
from detect.evaluation.operating import OperatingPoints
from detect.evaluation.tables import LEVELS, Columns, Predictions, pool_by_patient

__all__ = ["Cohort", "Key", "Measured", "Results", "always_positive", "decide", "measure", "metric_table"]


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


def decide(predictions: Predictions, operating: OperatingPoints, task: Task) -> Predictions:
    """The predictions with fusion, probabilities and decisions."""
    columns = operating.apply(predictions.scores(), task)
    images = pd.DataFrame({"image_id": predictions.images["image_id"].to_numpy(), **columns})
    return Predictions(images, predictions.boxes)


def measure(cohort: Cohort, raw: Predictions, operating: OperatingPoints, loose_iou: float) -> Measured:
    task = cohort.task
    aligned = raw.images.set_index("image_id").loc[cohort.images["image_id"]].reset_index()
    predictions = decide(Predictions(aligned, raw.boxes), operating, task)
    patient_scores = pool_by_patient(predictions.scores(), cohort.patient_of_image, task)
    columns = {
        "image": {name: values.to_numpy() for name, values in predictions.images.items()},
        "patient": operating.apply(patient_scores, task, "patient"),
    }
    results: Results = {}
    for model in predictions.models:
        for level in LEVELS:
            table, resamples = cohort.level(level)
            results |= _keyed(model, level, classification_metrics(table, columns[level], model, task, resamples))

    matches = None
    if raw.boxes is not None and "detector" in predictions.models:
        matches = BoxMatches(cohort.images, cohort.boxes, raw.boxes, task.findings, loose_iou, ignored=cohort.ignored)
        threshold = operating.box_threshold()
        results |= _keyed("detector", "box", matches.metrics(cohort.resamples, threshold))
        results[Key("detector", "image", "box_on_finding")] = matches.on_finding(cohort.resamples, threshold)
    return Measured(cohort, operating, predictions, columns, matches, results)


def always_positive(cohort: Cohort) -> Results:
    """What calling everything positive would score."""
    results: Results = {}
    for level in LEVELS if cohort.task.has_any else ():
        table, resamples = cohort.level(level)
        truth = cohort.task.truth(table)[ANY].to_numpy()
        ones = np.ones(len(table))
        found = binary_metrics(truth, scores=ones, probabilities=ones, decisions=ones, resamples=resamples)
        for name in ("auroc", "sensitivity", "specificity"):  # the same on any patients, so there is no doubt
            found[name] = found[name].without_interval()
        results |= _keyed("always positive", level, found)
    return results


def _keyed(model: str, level: str, metrics: dict[str, Estimate]) -> Results:
    return {Key(model, level, name): estimate for name, estimate in metrics.items()}


def metric_table(results: Mapping[tuple[str, str, str], Uncertain], p_values: bool = False) -> pd.DataFrame:
    rows = [(*key, found.value, *found.interval) for key, found in results.items()]
    table = pd.DataFrame(rows, columns=[*Key._fields, "value", "low", "high"])
    if p_values:
        table["p_value"] = [found.p_value for found in results.values()]
    table["note"] = [found.why_undefined if np.isnan(found.value) else "" for found in results.values()]
    return table
