"""Image-level and patient-level metrics: the one code path for every classifier."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from data_tools.task import ANY, Task, column
from detect.evaluation.ranking import Ranking
from detect.evaluation.resampling import Estimate, Resamples, ratio

CALIBRATION_BINS = 10
_PER_CLASS = ("auroc", "average_precision", "sensitivity", "specificity", "ppv", "f1")


def calibration_bin(probabilities: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], probabilities)


def binary_metrics(
    truth: np.ndarray, scores: np.ndarray, probabilities: np.ndarray, decisions: np.ndarray, resamples: Resamples
) -> dict[str, Estimate]:
    """`truth` is 1, 0 or NaN; rows with NaN are left out."""
    known = ~np.isnan(truth)
    positive, flagged, chance, resamples = (
        truth[known] == 1,
        decisions[known] == 1,
        probabilities[known],
        resamples.of(known),
    )
    tn, fp, fn, tp = resamples.sums(2 * positive + flagged, 4)
    total = tn + fp + fn + tp
    ranking = Ranking(scores[known], positive, resamples.units, resamples.count)
    gaps = resamples.sums(calibration_bin(chance), CALIBRATION_BINS, chance - positive)

    ill, well, everyone = (len(np.unique(resamples.units[rows])) for rows in (positive, ~positive, slice(None)))
    lacking = "no positive case" if not ill else "no negative case"
    scarcer = min(ill, well) or everyone
    return {
        "auroc": Estimate(resamples.map(ranking.auroc), scarcer, lacking),
        "average_precision": Estimate(resamples.map(ranking.average_precision), scarcer, lacking),
        "sensitivity": Estimate(ratio(tp, tp + fn), ill, "no positive case"),
        "specificity": Estimate(ratio(tn, tn + fp), well, "no negative case"),
        "ppv": Estimate(ratio(tp, tp + fp), scarcer, "nothing was called positive"),
        "npv": Estimate(ratio(tn, tn + fn), scarcer, "nothing was called negative"),
        "f1": Estimate(ratio(2 * tp, 2 * tp + fp + fn), scarcer, lacking),
        "accuracy": Estimate(ratio(tp + tn, total), everyone, "no labelled case"),
        "brier": Estimate(ratio(resamples.total((chance - positive) ** 2), total), everyone, "no labelled case"),
        "calibration_error": Estimate(ratio(np.abs(gaps).sum(0), total), everyone, "no labelled case"),
        **{name: Estimate(count, 0) for name, count in {"tp": tp, "fp": fp, "fn": fn, "tn": tn}.items()},
    }


def class_numbers(table: pd.DataFrame, predicted: np.ndarray, task: Task) -> tuple[list[str], np.ndarray, np.ndarray]:
    """For classes that exclude each other: their names, and the true (or -1) and predicted number of each row."""
    names = task.classes if task.softmax else [task.negative, *task.findings]
    true = pd.Index(names).get_indexer(table["label"].mask(table["status"] == "negative", task.negative))
    stated = (table["status"] == "negative") | (table["status"] != "unknown") & (table["label"] != "")
    return names, np.where(stated, true, -1), pd.Index(names).get_indexer(predicted)


def _multi_class(table: pd.DataFrame, predicted: np.ndarray, task: Task, resamples: Resamples) -> dict[str, Estimate]:
    names, true, called = class_numbers(table, predicted, task)
    true, called, resamples = true[true >= 0], called[true >= 0], resamples.of(true >= 0)
    total, patients = resamples.total(np.ones(len(true))), len(np.unique(resamples.units))
    accuracy = Estimate(ratio(resamples.total(true == called), total), patients, "no case has exactly one class")
    result = {"class_accuracy" if task.has_any else "accuracy": accuracy}
    if task.order:
        steps = np.subtract.outer(np.arange(len(names)), np.arange(len(names))) ** 2
        expected = (resamples.sums(true, len(names)) * (steps @ resamples.sums(called, len(names)))).sum(0)
        kappa = 1 - ratio(resamples.total(steps[true, called]) * total, expected)
        result["quadratic_kappa"] = Estimate(kappa, patients, "only one class occurs")
    return result


def classification_metrics(
    table: pd.DataFrame, columns: Mapping[str, np.ndarray], model: str, task: Task, resamples: Resamples
) -> dict[str, Estimate]:
    """For "any finding", for each class as `METRIC:CLASS`, and their means as `macro_METRIC`."""
    result: dict[str, Estimate] = {}
    by_class = []
    for target, truth in task.truth(table).items():
        if column(model, "score", target) not in columns:
            continue
        scores, probabilities, decisions = (
            columns[column(model, kind, target)] for kind in ("score", "probability", "positive")
        )
        found = binary_metrics(truth.to_numpy(), scores, probabilities, decisions, resamples)
        if target == ANY:
            result |= found
        else:
            by_class.append(found)
            result |= {f"{name}:{target}": found[name] for name in _PER_CLASS}
    for name in _PER_CLASS if by_class else ():
        values = np.stack([found[name].values for found in by_class])
        if name == "ppv":  # a class that is there and never called has a PPV of 0, not none
            values = np.where(
                np.isnan([found["sensitivity"].values for found in by_class]), values, np.nan_to_num(values)
            )
        mean = ratio(np.nansum(values, 0), (~np.isnan(values)).sum(0))
        result[f"macro_{name}"] = Estimate(mean, len(np.unique(resamples.units)), "no class has both kinds of case")
    if column(model, "class") in columns:
        result |= _multi_class(table, columns[column(model, "class")], task, resamples)
    return result
