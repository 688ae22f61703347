"""Metric tables as people read them, for the terminal and the report."""

import re

import numpy as np
import pandas as pd

from detect.evaluation import challenge
from detect.evaluation.question import ENDPOINT, Question
from detect.evaluation.subgroups import BLANK
from detect.report.page import NOT_STATED, Table

NAMES = {
    "ap": "AP",
    "ap50": "AP50",
    "ap_loose": "AP at the loose IoU",
    "froc": "FROC mean sensitivity",
    "lesion_froc": "Lesion FROC mean sensitivity",
    "auroc": "AUROC",
    "ppv": "PPV (precision)",
    "npv": "NPV",
    "f1": "F1",
    challenge.METRIC: "Challenge's weighted log loss",
    "brier": "Brier score",
    "box_on_finding": "True positives with a box on the finding",
    "class_accuracy": "Accuracy over all classes",
    "tp": "True positives",
    "fp": "False positives",
    "fn": "False negatives",
    "tn": "True negatives",
}
_COUNTS = ("tp", "fp", "fn", "tn", "lesions", "scans")
_DETAIL = re.compile(r":|@|^recall_|^macro_(?!auroc|f1)|^(brier|calibration_error|ap_loose|false_positives_per_image)$")
_MOST_COLUMNS = 4  # of a brief table, which must fit a terminal
_NOT_MAIN = ("ppv", "npv", "average_precision", *_COUNTS)
_OF_SUBGROUPS = ("auroc", "sensitivity", "specificity", "macro_auroc", "ap50")
_OF_CLASSES = ("auroc", "sensitivity", "specificity")
_LEAST_P = 0.001


def metric_name(metric: str) -> str:
    name, _, target = metric.partition(":")
    if name.startswith("macro_"):
        return f"{metric_name(name.removeprefix('macro_'))}, mean over classes"
    if name.startswith("froc@"):
        return f"Sensitivity at {_rate(name, 'false positive')} per image"
    if name.startswith("lesion_froc@"):
        return f"Lesion sensitivity at {_rate(name, 'false alarm')} per scan"
    text = NAMES.get(name) or name.replace("recall_", "recall, ").replace("_", " ").capitalize()
    return f"{text}: {target}" if target else text


def _rate(metric: str, noun: str) -> str:
    rate = metric.partition("@")[2]
    return f"{rate} {noun}" if rate == "1" else f"{rate} {noun}s"


def cell(row: pd.Series, signed: bool = False) -> str:
    """A value with its interval."""
    if np.isnan(row["value"]):
        return f"– ({row['note']})"
    if row["metric"].partition(":")[0] in _COUNTS:
        return f"{round(row['value'], 1):,.10g}"  # a mean over seeds need not be whole
    if np.isnan(row["low"]):
        return _decimal(row["value"])
    dash = " to " if signed or row["low"] < 0 else "–"
    return f"{_decimal(row['value'])} ({_decimal(row['low'])}{dash}{_decimal(row['high'])})"


def _decimal(value: float) -> str:
    """With a true minus sign, as journals set it. A spreadsheet would take a hyphen or a plus for a formula."""
    return f"{value:.3f}".replace("-", "−")


def of_question(metrics: pd.DataFrame, question: Question) -> pd.DataFrame:
    """With an endpoint, its rows alone, under the metrics' plain names."""
    if not question.endpoint:
        return metrics
    rows = metrics[metrics["metric"].astype(str).str.partition(":")[2] == ENDPOINT] if len(metrics) else metrics
    return rows.assign(metric=[name.partition(":")[0] for name in rows["metric"]])


def class_table(metrics: pd.DataFrame, level: str, without: str | None = None) -> Table:
    """The main metrics across, and down each class by each model."""
    cells: dict[str, dict[str, dict[str, str]]] = {}
    for _, row in metrics[metrics["level"] == level].iterrows():
        name, _, target = row["metric"].partition(":")
        if target and target != without and name in _OF_CLASSES:
            cells.setdefault(target, {}).setdefault(row["model"], {})[name] = cell(row)
    rows = [
        [target, model, *(found[name] for name in _OF_CLASSES)]
        for target, by_model in cells.items()
        for model, found in by_model.items()
    ]
    return Table(["Class", "Model", *map(metric_name, _OF_CLASSES)], rows)


def summary_table(
    metrics: pd.DataFrame, level: str, baseline: pd.DataFrame | None = None, brief: bool = False
) -> Table:
    """Metrics down and models across; or, for very many models, the other way round and only the main metrics."""
    rows = metrics
    if baseline is not None and len(baseline):
        rows = pd.concat([metrics, baseline[baseline["metric"] != "npv"]])  # it calls nothing negative
    rows = rows[rows["level"] == level]
    cells = {(row["metric"], row["model"]): cell(row) for _, row in rows.iterrows()}
    if brief:
        cells = {(name, model): text for (name, model), text in cells.items() if not _DETAIL.search(name)}
    names = list(dict.fromkeys(name for name, _ in cells))
    models = list(dict.fromkeys(model for _, model in cells))
    if brief and len(models) > _MOST_COLUMNS:
        names = [name for name in names if name not in _NOT_MAIN]
        names = sorted(names, key=lambda name: name != challenge.METRIC)[:_MOST_COLUMNS]
        by_model = [[model, *(cells.get((name, model), "") for name in names)] for model in models]
        return Table(["Model", *map(metric_name, names)], by_model)
    by_metric = [[metric_name(name), *(cells.get((name, model), "") for model in models)] for name in names]
    return Table(["Metric", *models], by_metric)


def _p_value(value: float) -> str:
    if np.isnan(value):
        return ""
    return f"{value:.3f}" if value >= _LEAST_P else f"< {_LEAST_P}"


def difference_table(differences: pd.DataFrame) -> Table:
    rows = [
        [row["model"], row["level"], metric_name(row["metric"]), cell(row, signed=True), _p_value(row["p_value"])]
        for _, row in differences[differences["value"].notna()].iterrows()
    ]
    return Table(["Comparison", "Level", "Metric", "Difference (95% interval)", "p"], rows)


def subgroup_table(subgroups: pd.DataFrame, question: Question) -> Table:
    if subgroups.empty:
        return Table([], [])
    subgroups = of_question(subgroups, question)
    chosen = subgroups[subgroups["level"].isin([question.level, "box"]) & subgroups["metric"].isin(_OF_SUBGROUPS)]
    names = [name for name in _OF_SUBGROUPS if name in set(chosen["metric"])]
    counts = subgroups[subgroups["level"] == question.level].set_index(["column", "subgroup", "model", "metric"])
    count_of = counts["value"].to_dict()
    sides = {f"Positive {question.level}s": ("tp", "fn"), f"Negative {question.level}s": ("fp", "tn")}
    parts = chosen.groupby(["column", "subgroup", "patients", "images", "model"], sort=False)
    rows = []
    for (column, value, patients, images, model), part in parts:
        sizes = [patients, images]
        if question.defined:
            sizes[1:] = [sum(count_of[column, value, model, name] for name in side) for side in sides.values()]
        cells = {row["metric"]: cell(row) for _, row in part.iterrows()}
        about = [_subgroup_name(column, value), *(f"{size:,.0f}" for size in sizes), model]
        rows.append(about + [cells.get(name, "") for name in names])
    header = ["Subgroup", "All patients", *(sides if question.defined else ["Images"]), "Model"]
    return Table([*header, *map(metric_name, names)], rows)


def _subgroup_name(column: str, value: str) -> str:
    if value.startswith(f"{column} "):  # site 1
        return value
    return f"{column.replace('_', ' ')}: {NOT_STATED if value == BLANK else value}"
