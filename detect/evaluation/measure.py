"""All metrics of one source of predictions, at the three levels."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.task import ANY, Task
from detect.evaluation.boxes import BoxMatches
from detect.evaluation.classification import binary_metrics, classification_metrics
from detect.evaluation.operating import Columns, OperatingPoints
from detect.evaluation.resampling import Estimate, Resamples
from detect.evaluation.tables import Predictions, pool_by_patient

Results = dict[tuple[str, str, str], Estimate]  # by model, level and metric


@dataclass(frozen=True)
class Cohort:
    """The images that are scored, with their truth and the resamples that every model shares."""

    task: Task
    images: pd.DataFrame
    boxes: pd.DataFrame
    all_patients: pd.DataFrame
    resamples: Resamples

    @classmethod
    def of(cls, dataset: Dataset, rows: np.ndarray, task: Task, resamples: int) -> "Cohort":
        images = dataset.images.iloc[rows].reset_index(drop=True)
        return cls(task, images, dataset.boxes, dataset.patients, Resamples.draw(images["cluster"], resamples))

    def part(self, selected: np.ndarray) -> "Cohort":
        return replace(self, images=self.images[selected].reset_index(drop=True), resamples=self.resamples.of(selected))

    @cached_property
    def patient_of_image(self) -> np.ndarray:
        return pd.factorize(self.images["group"])[0]

    @cached_property
    def patients(self) -> pd.DataFrame:
        return self.all_patients.set_index("group").loc[self.images["group"].unique()].reset_index()

    def level(self, name: str) -> tuple[pd.DataFrame, Resamples]:
        if name == "image":
            return self.images, self.resamples
        return self.patients, self.resamples.of(np.unique(self.patient_of_image, return_index=True)[1])

    def patients_with(self, *states: str) -> int:
        """Independent ones: those tied by a shared image count once."""
        return self.images["cluster"][self.images["status"].isin(states)].nunique()


@dataclass(frozen=True)
class Measured:
    cohort: Cohort
    operating: OperatingPoints
    predictions: Predictions  # with probabilities and decisions
    columns: dict[str, Columns]  # by level
    matches: BoxMatches | None
    results: Results


def decide(predictions: Predictions, operating: OperatingPoints, task: Task) -> Predictions:
    columns = operating.apply(predictions.scores(), task)
    return Predictions(
        pd.DataFrame({"image_id": predictions.images["image_id"].to_numpy(), **columns}), predictions.boxes
    )


def measure(cohort: Cohort, raw: Predictions, operating: OperatingPoints, loose_iou: float) -> Measured:
    task = cohort.task
    aligned = raw.images.set_index("image_id").loc[cohort.images["image_id"]].reset_index()
    predictions = decide(Predictions(aligned, raw.boxes), operating, task)
    columns = {
        "image": {name: values.to_numpy() for name, values in predictions.images.items()},
        "patient": operating.apply(pool_by_patient(predictions.scores(), cohort.patient_of_image), task, "patient"),
    }
    results: Results = {}
    for model in predictions.models:
        for level, values in columns.items():
            table, resamples = cohort.level(level)
            found = classification_metrics(table, values, model, task, resamples)
            results |= {(model, level, name): estimate for name, estimate in found.items()}

    matches = None
    if raw.boxes is not None and "detector" in predictions.models:
        matches = BoxMatches(cohort.images, cohort.boxes, raw.boxes, task.findings, loose_iou)
        results |= _box_results(matches, cohort, operating.box_threshold())
    return Measured(cohort, operating, predictions, columns, matches, results)


def _box_results(matches: BoxMatches, cohort: Cohort, threshold: float) -> Results:
    resamples, patients = cohort.resamples, cohort.patients_with("boxed")
    values = (
        matches.average_precisions(resamples) | matches.froc(resamples) | matches.at_threshold(resamples, threshold)
    )
    results: Results = {}
    for name, drawn in values.items():
        why = "no true box of this size" if name.startswith("recall_") else "no true box"
        results["detector", "box", name] = Estimate(drawn, patients, "no box is shown" if name == "precision" else why)
    share = matches.on_finding(resamples, threshold)
    results["detector", "image", "box_on_finding"] = Estimate(share, patients, "no boxed image shows a box")
    return results


def always_positive(cohort: Cohort) -> Results:
    """What calling everything positive would score."""
    results: Results = {}
    for level in ("image", "patient") if cohort.task.has_any else ():
        table, resamples = cohort.level(level)
        ones = np.ones(len(table))
        found = binary_metrics(cohort.task.truth(table)[ANY].to_numpy(), ones, ones, ones, resamples)
        results |= {("always positive", level, name): estimate for name, estimate in found.items()}
    return results


def metric_table(results: Results, p_values: bool = False) -> pd.DataFrame:
    rows = [
        (*key, found.value, *found.interval, found.p_value, found.why_undefined if np.isnan(found.value) else "")
        for key, found in results.items()
    ]
    table = pd.DataFrame(rows, columns=["model", "level", "metric", "value", "low", "high", "p_value", "note"])
    return table if p_values else table.drop(columns="p_value")
