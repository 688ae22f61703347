"""Image-level and patient-level metrics: the one code path for every classifier."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from data_tools.status import has_finding, is_negative
from data_tools.task import ANY, Task, column
from detect.evaluation.intervals import ALPHA, Bounds, Estimate, Scale, mean_over_classes
from detect.evaluation.ranking import Ranking
from detect.evaluation.resampling import Resamples, ratio

CALIBRATION_BINS = 10
OTHER_CLASS = "(other)"  # stands for the classes that a model was not trained on
_PER_CLASS = ("auroc", "average_precision", "sensitivity", "specificity", "ppv", "f1")
_NO_CASE = "no labelled case"

Metrics = dict[str, Estimate]


def classification_metrics(
    table: pd.DataFrame,
    columns: Mapping[str, np.ndarray],
    model: str,
    task: Task,
    resamples: Resamples,
    level: str = "image",
) -> Metrics:
    """For "any finding", for each class as `METRIC:CLASS`, and their means as `macro_METRIC`."""
    by_target = {
        target: target_metrics(truth.to_numpy(), columns, model, target, resamples)
        for target, truth in task.truth_at(level, table).items()
        if column(model, "score", target) in columns
    }
    result = by_target.pop(ANY, {})
    for target, found in by_target.items():
        result |= {f"{name}:{target}": found[name] for name in _PER_CLASS}
    if by_target:
        result |= _macro_means(list(by_target.values()), resamples)
    if column(model, "class") in columns:
        result |= _multi_class(table, columns[column(model, "class")], task, resamples)
    return result


def target_metrics(
    truth: np.ndarray, columns: Mapping[str, np.ndarray], model: str, target: str, resamples: Resamples
) -> Metrics:
    return binary_metrics(
        truth,
        scores=columns[column(model, "score", target)],
        probabilities=columns[column(model, "probability", target)],
        decisions=columns[column(model, "positive", target)],
        resamples=resamples,
    )


def binary_metrics(
    truth: np.ndarray, scores: np.ndarray, probabilities: np.ndarray, decisions: np.ndarray, resamples: Resamples
) -> Metrics:
    """`truth` is 1, 0 or NaN; rows with NaN are left out."""
    known = ~np.isnan(truth)
    positive = truth[known] == 1
    resamples = resamples.of(known)
    return (
        _of_scores(positive, scores[known], resamples)
        | _of_decisions(positive, decisions[known] == 1, resamples)
        | _of_probabilities(positive, probabilities[known], resamples)
    )


def _of_scores(positive: np.ndarray, scores: np.ndarray, resamples: Resamples) -> Metrics:
    ranking = Ranking(scores, positive, resamples.units, resamples.count)
    ill = resamples.of(positive).effective_patients
    well = resamples.of(~positive).effective_patients
    lacking = "no negative case" if ill else "no positive case"
    return {
        "auroc": Estimate(resamples.map(ranking.auroc), min(ill, well), lacking),
        "average_precision": Estimate(resamples.map(ranking.average_precision), ill, lacking),
    }


def roc_band(positive: np.ndarray, scores: np.ndarray, resamples: Resamples, rates: np.ndarray) -> Bounds:
    """The interval of the sensitivity at each false positive rate, each on its own."""
    ranking = Ranking(scores, positive, resamples.units, resamples.count)
    values = resamples.map(lambda weights: ranking.roc(weights, rates))
    low, high = Estimate(values, resamples.of(positive).effective_patients).bounds()
    # A patient on whom a model fails looks like a negative one, and so draws the curve to the diagonal, not below it.
    return np.fmax(low, np.minimum(rates, np.nanquantile(values, ALPHA / 2, axis=1))), high


def _of_decisions(positive: np.ndarray, flagged: np.ndarray, resamples: Resamples) -> Metrics:
    tn, fp, fn, tp = resamples.sums(2 * positive + flagged, 4)
    in_f1 = resamples.of(positive | flagged)
    counts = {"tp": tp, "fp": fp, "fn": fn, "tn": tn}
    return {
        "sensitivity": Estimate.proportion(tp, tp + fn, resamples.of(positive), "no positive case"),
        "specificity": Estimate.proportion(tn, tn + fp, resamples.of(~positive), "no negative case"),
        "ppv": Estimate.proportion(tp, tp + fp, resamples.of(flagged), "nothing was called positive"),
        "npv": Estimate.proportion(tn, tn + fn, resamples.of(~flagged), "nothing was called negative"),
        "f1": Estimate(ratio(2 * tp, 2 * tp + fp + fn), in_f1.effective_patients, "no positive case"),
        "accuracy": Estimate.proportion(tp + tn, tn + fp + fn + tp, resamples, _NO_CASE),
        **{name: Estimate(count, 0, scale=Scale.COUNT) for name, count in counts.items()},
    }


def _of_probabilities(positive: np.ndarray, probabilities: np.ndarray, resamples: Resamples) -> Metrics:
    errors = probabilities - positive
    total = resamples.total(np.ones(len(errors)))
    error_by_bin = resamples.sums(calibration_bin(probabilities), CALIBRATION_BINS, errors)
    patients = resamples.effective_patients
    return {
        "brier": Estimate(ratio(resamples.total(errors**2), total), patients, _NO_CASE),
        "calibration_error": Estimate(ratio(np.abs(error_by_bin).sum(0), total), patients, _NO_CASE),
    }


def calibration_bin(probabilities: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], probabilities)


def _macro_means(classes: list[Metrics], resamples: Resamples) -> Metrics:
    def ppv_or_zero(found: Metrics) -> Estimate:
        """A class that is there and never called has a PPV of 0, not none."""
        ppv = found["ppv"]
        present = ~np.isnan(found["sensitivity"].values)
        values = np.where(present, np.nan_to_num(ppv.values), ppv.values)
        return replace(ppv, values=values, patients=ppv.patients or found["sensitivity"].patients)

    classes = [found | {"ppv": ppv_or_zero(found)} for found in classes]
    patients = len(np.unique(resamples.units))
    why = "no class has both kinds of case"
    return {
        f"macro_{name}": mean_over_classes([found[name] for found in classes], patients, why) for name in _PER_CLASS
    }


def class_numbers(table: pd.DataFrame, predicted: np.ndarray, task: Task) -> tuple[list[str], np.ndarray, np.ndarray]:
    """For classes that exclude each other: their names, and the true (or -1) and predicted number of each row.

    The names end with OTHER_CLASS where a row is of a class that the task lacks.
    """
    names = task.classes if task.softmax else [task.negative, *task.findings]
    negative = is_negative(table["status"])
    labels = table["label"].mask(negative, task.negative)
    stated = negative | has_finding(table["status"]) & (labels != "") & ~labels.str.contains("|", regex=False)
    true = pd.Index(names).get_indexer(labels)
    called = pd.Index(names).get_indexer(predicted)
    other = len(names)
    if (true[stated] < 0).any() or (called < 0).any():
        names = [*names, OTHER_CLASS]
    true = np.where(true < 0, other, true)
    return names, np.where(stated, true, -1), np.where(called < 0, other, called)


def _multi_class(table: pd.DataFrame, predicted: np.ndarray, task: Task, resamples: Resamples) -> Metrics:
    _, true, called = class_numbers(table, predicted, task)
    stated = true >= 0
    name = "class_accuracy" if task.has_any else "accuracy"
    result = {name: Estimate.share((true == called)[stated], resamples.of(stated), "no case has exactly one class")}
    if task.order:
        graded = stated & (true < len(task.order))
        result["quadratic_kappa"] = _quadratic_kappa(true[graded], called[graded], resamples.of(graded))
    return result


def _quadratic_kappa(true: np.ndarray, called: np.ndarray, resamples: Resamples) -> Estimate:
    grades = np.arange(max(true.max(initial=0), called.max(initial=0)) + 1)
    penalty = np.subtract.outer(grades, grades) ** 2
    true_counts = resamples.sums(true, len(grades))
    by_chance = (true_counts * (penalty @ resamples.sums(called, len(grades)))).sum(0)
    kappa = 1 - ratio(resamples.total(penalty[true, called]) * true_counts.sum(0), by_chance)
    return Estimate(kappa, resamples.effective_patients, "only one class occurs", Scale.AGREEMENT)
