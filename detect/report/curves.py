"""The figures of a comparison."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_curve, roc_curve

from data_tools.task import ANY, column
from detect.evaluation.boxes import FROC_RATES
from detect.evaluation.classification import calibration_bin, class_numbers
from detect.evaluation.comparison import Comparison
from detect.report.figures import COLOURS, Figures, line_style
from detect.report.summary import metric_name

_MOST_LINES, _MOST_MATRICES = 12, 6


def draw_curves(comparison: Comparison, figures: Figures) -> None:
    """A line for each model; where there is no "any finding", for each class."""
    cohort = comparison.measured[0].cohort
    lines: list[tuple[Any, ...]] = []
    truths = cohort.task.truth(cohort.images)
    for source, measured in zip(comparison.sources, comparison.measured, strict=True):
        for model in measured.predictions.models:
            for target in [ANY] if cohort.task.has_any else cohort.task.classes:
                known = truths[target].notna()
                if column(model, "score", target) in measured.predictions.images and truths[target].nunique() == 2:
                    values = (
                        measured.columns["image"][column(model, kind, target)][known]
                        for kind in ("score", "probability", "positive")
                    )
                    lines.append(
                        (f"{source.prefix}{model} {target}".strip(), truths[target][known].to_numpy() == 1, *values)
                    )
    if lines := lines[:_MOST_LINES]:
        with figures.add("roc", "ROC curves of images. A dot marks each operating point.") as axes:
            for number, (name, truth, scores, _, called) in enumerate(lines):
                axes.plot(*roc_curve(truth, scores)[:2], label=name, **line_style(number))
                axes.plot(called[~truth].mean(), called[truth].mean(), "o", color=line_style(number)["color"])
            axes.plot([0, 1], [0, 1], color="0.8", linewidth=1)
            axes.set(xlabel="1 − specificity", ylabel="Sensitivity")
        with figures.add("precision-recall", "Precision and recall of images.") as axes:
            for number, (name, truth, scores, *_) in enumerate(lines):
                precision, recall, _ = precision_recall_curve(truth, scores, drop_intermediate=True)
                axes.step(recall, precision, where="post", label=name, **line_style(number))
            axes.set(xlabel="Recall (sensitivity)", ylabel="Precision (PPV)", ylim=(0, 1.03))
        with figures.add(
            "reliability", "Reliability: calibrated models lie on the diagonal. Larger dots hold more images."
        ) as axes:
            for number, (name, truth, _, chance, _) in enumerate(lines):
                bins = pd.DataFrame({"said": chance, "was": truth}).groupby(calibration_bin(chance))
                steady = bins.mean()[bins.size() >= 5]  # fewer images would only zigzag
                axes.plot(steady["said"], steady["was"], label=name, linewidth=1, **line_style(number))
                axes.scatter(
                    bins["said"].mean(),
                    bins["was"].mean(),
                    6 + 100 * bins.size() / len(truth),
                    line_style(number)["color"],
                )
            axes.plot([0, 1], [0, 1], color="0.8", linewidth=1)
            axes.set(xlabel="Predicted probability", ylabel="Share that was positive")

    detectors = [
        (s.prefix + "detector", m.matches)
        for s, m in zip(comparison.sources, comparison.measured, strict=True)
        if m.matches and len(m.matches.true)
    ]
    if detectors:
        with figures.add("froc", "FROC: true boxes found, at an overlap of 0.5, against false boxes.") as axes:
            rates = np.geomspace(FROC_RATES[0] / 8, FROC_RATES[-1], 300)
            for number, (name, matches) in enumerate(detectors):
                alarms, found = matches.froc_curve()
                axes.plot(
                    np.log2(rates),
                    np.append(0, found)[np.searchsorted(alarms, rates, "right")],
                    label=name,
                    **line_style(number),
                )
            axes.set_xticks(range(-6, 4), [f"1/{2**-n}" if n < 0 else str(2**n) for n in range(-6, 4)], fontsize=8)
            axes.set(xlabel="False positives an image", ylabel="Sensitivity", ylim=(0, 1.03))


def draw_confusions(comparison: Comparison, figures: Figures) -> None:
    cohort, matrices = comparison.measured[0].cohort, []
    for source, measured in zip(comparison.sources, comparison.measured, strict=True):
        for model in measured.predictions.models:
            if (model, "image", "tp") in measured.results:
                counts = [measured.results[model, "image", name].value for name in ("tn", "fp", "fn", "tp")]
                matrices.append((source.prefix + model, ["negative", "positive"], np.reshape(counts, (2, 2))))
            if column(model, "class") in measured.columns["image"]:
                names, true, called = class_numbers(
                    cohort.images, measured.columns["image"][column(model, "class")], cohort.task
                )
                matrix = np.zeros((len(names), len(names)))
                np.add.at(matrix, (true[true >= 0], called[true >= 0]), 1)
                matrices.append((source.prefix + model, [name[:24] or "negative" for name in names], matrix))
    for number, (name, labels, matrix) in enumerate(matrices[:_MOST_MATRICES], 1):
        side = min(9, 2.2 + 0.35 * len(labels))
        with figures.add(
            f"confusion-{number}", f"{name}: images by true and predicted class.", (side + 0.3, side)
        ) as axes:
            shares = matrix / matrix.sum(1, keepdims=True).clip(1)
            axes.imshow(shares, "Blues", vmin=0, vmax=1)
            for (row, place), count in np.ndenumerate(matrix):
                if count or len(labels) <= 10:
                    axes.text(
                        place,
                        row,
                        f"{count:,.0f}",
                        ha="center",
                        va="center",
                        color="white" if shares[row, place] > 0.6 else "black",
                    )
            axes.set_xticks(
                range(len(labels)), labels, rotation=40 * (len(labels) > 2), ha="right" if len(labels) > 2 else "center"
            )
            axes.set_yticks(range(len(labels)), labels)
            axes.set(xlabel="Predicted", ylabel="True")


def draw_history(history: pd.DataFrame, prefix: str, number: int, figures: Figures) -> None:
    for model, rows in history.groupby("model", sort=False):
        folds = [part for _, part in rows.groupby("fold")] if "fold" in rows else [rows]
        caption = (
            f"{prefix}{model}: loss on augmented training batches and on validation. A widening gap is overfitting."
        )
        with figures.add(f"loss-{number}-{model}", caption) as axes:
            for fold, part in enumerate(folds):
                hide = "_" * bool(fold)
                axes.plot(part["images_seen"], part["train_loss"], marker=".", label=f"{hide}training", **line_style(0))
                axes.plot(part["images_seen"], part["val_loss"], marker=".", label=f"{hide}validation", **line_style(1))
                axes.fill_between(
                    part["images_seen"], part["train_loss"], part["val_loss"], color="0.9", label=f"{hide}gap"
                )
            axes.set(xlabel="Images seen", ylabel="Loss", ylim=(0, None))
            axes.locator_params("x", nbins=5)
        with figures.add(
            f"validation-{number}-{model}",
            f"{prefix}{model}: validation metrics. The grey line is the checkpoint kept.",
        ) as axes:
            for fold, part in enumerate(folds):
                for line, name in enumerate(part.filter(regex="^val_a").dropna(axis=1, how="all")):
                    axes.plot(
                        part["images_seen"],
                        part[name],
                        marker=".",
                        label="_" * bool(fold) + metric_name(name[4:]),
                        **line_style(line),
                    )
                axes.axvline(part["images_seen"][part["best"] == 1].max(), color=COLOURS[-1], alpha=0.25)
            axes.set(xlabel="Images seen", ylim=(0, 1.03))
            axes.locator_params("x", nbins=5)
