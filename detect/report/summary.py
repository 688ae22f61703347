"""Metric tables as people read them, for the terminal and the report."""

import re

import numpy as np
import pandas as pd

from detect.report.page import Table

NAMES = {
    "ap": "AP",
    "ap50": "AP50",
    "ap_loose": "AP at the loose overlap",
    "froc": "FROC mean sensitivity",
    "auroc": "AUROC",
    "ppv": "PPV (precision)",
    "npv": "NPV",
    "f1": "F1",
    "brier": "Brier score",
    "box_on_finding": "True positives with a box on the finding",
    "class_accuracy": "Accuracy over all classes",
    "tp": "True positives",
    "fp": "False positives",
    "fn": "False negatives",
    "tn": "True negatives",
}
_DETAIL = re.compile(
    r":|@|^recall_|^macro_(?!auroc|f1)|^(npv|brier|calibration_error|ap_loose|false_positives_per_image)$"
)


def metric_name(metric: str) -> str:
    name, _, target = metric.partition(":")
    if name.startswith("macro_"):
        return f"{metric_name(name[6:])}, mean over classes"
    if name.startswith("froc@"):
        return f"Sensitivity at {name[5:]} false positives an image"
    text = NAMES.get(name) or name.replace("recall_", "recall, ").replace("_", " ").capitalize()
    return f"{text}: {target}" if target else text


def cell(row: pd.Series, sign: str = "") -> str:
    if np.isnan(row["value"]):
        return f"– ({row['note']})"
    if row["metric"] in ("tp", "fp", "fn", "tn"):
        return f"{round(row['value'], 1):,.10g}"
    interval = (
        "" if np.isnan(row["low"]) else f" ({row['low']:{sign}.3f}{' to ' if sign else '–'}{row['high']:{sign}.3f})"
    )
    return f"{row['value']:{sign}.3f}{interval}"


def summary_table(
    metrics: pd.DataFrame, level: str, baseline: pd.DataFrame | None = None, brief: bool = False
) -> Table:
    """Metrics down and models across; or, for very many models, the other way round and only the main metrics."""
    rows = pd.concat([part for part in (metrics, baseline) if part is not None and len(part)] or [metrics])
    rows = rows[(rows["level"] == level) & ~(brief & rows["metric"].map(lambda name: bool(_DETAIL.search(name))))]
    cells = {(row["metric"], row["model"]): cell(row) for _, row in rows.iterrows()}
    names, models = list(rows["metric"].unique()), list(rows["model"].unique())
    if brief and len(models) > 4:
        names = [name for name in names if name not in ("ppv", "average_precision", "tp", "fp", "fn", "tn")][:4]
        return Table(["", *map(metric_name, names)], [[m, *(cells.get((n, m), "") for n in names)] for m in models])
    return Table(["", *models], [[metric_name(n), *(cells.get((n, m), "") for m in models)] for n in names])


def difference_table(differences: pd.DataFrame) -> Table:
    def p_value(value: float) -> str:
        return "" if np.isnan(value) else f"{value:.3f}" if value >= 0.001 else "< 0.001"

    rows = differences[differences["value"].notna()]
    return Table(
        ["Comparison", "Level", "Metric", "Difference (95% interval)", "p"],
        [
            [r["model"], r["level"], metric_name(r["metric"]), cell(r, "+"), p_value(r["p_value"])]
            for _, r in rows.iterrows()
        ],
    )


def subgroup_table(subgroups: pd.DataFrame) -> Table:
    names, rows = ["auroc", "sensitivity", "specificity", "macro_auroc", "ap50"], []
    if len(subgroups):
        chosen = subgroups[(subgroups["level"] != "patient") & subgroups["metric"].isin(names)]
        names = [name for name in names if name in set(chosen["metric"])]
        for (name, value, patients, images, model), part in chosen.groupby(
            ["column", "subgroup", "patients", "images", "model"], sort=False
        ):
            cells = {row["metric"]: cell(row) for _, row in part.iterrows()}
            rows.append([f"{name}: {value}", f"{patients:,}", f"{images:,}", model, *(cells.get(n, "") for n in names)])
    return Table(["Subgroup", "Patients", "Images", "Model", *map(metric_name, names)], rows)
