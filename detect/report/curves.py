"""The curves of a comparison: ROC, precision and recall, reliability and FROC."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.metrics import precision_recall_curve, roc_curve

from data_tools.task import ANY, column
from detect.evaluation.boxes import FROC_RATES
from detect.evaluation.classification import calibration_bin
from detect.evaluation.comparison import Comparison
from detect.report.figures import SHARE_LIMITS, Figures, line_style

_MOST_LINES = 12  # more cannot be told apart
_LEAST_IN_BIN = 5  # a line through bins of fewer images would only zigzag
_DOT_AREAS = (6, 106)  # for a bin of no images, and of all
_FROC_DOUBLINGS_BELOW = 3  # the axis starts below the rates that are reported, where good detectors differ
_FROC_POINTS = 300


@dataclass(frozen=True)
class _Line:
    """One model's answers on the images whose truth is known."""

    name: str
    truth: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray
    flagged: np.ndarray


def draw_curves(comparison: Comparison, figures: Figures) -> None:
    if lines := _lines(comparison)[:_MOST_LINES]:
        _draw_roc(lines, figures)
        _draw_precision_recall(lines, figures)
        _draw_reliability(lines, figures)
    _draw_froc(comparison, figures)


def _lines(comparison: Comparison) -> list[_Line]:
    """One for each model; where there is no "any finding", for each class."""
    cohort = comparison.measured[0].cohort
    truths = cohort.task.truth(cohort.images)
    targets = [ANY] if cohort.task.has_any else cohort.task.classes
    targets = [target for target in targets if truths[target].nunique() == 2]
    lines = []
    for source, measured in zip(comparison.sources, comparison.measured, strict=True):
        for model in measured.predictions.models:
            for target in targets:
                if column(model, "score", target) not in measured.predictions.images:
                    continue
                known = truths[target].notna().to_numpy()
                columns = measured.columns["image"]
                line = _Line(
                    name=f"{source.prefix}{model} {target}".strip(),
                    truth=truths[target].to_numpy()[known] == 1,
                    scores=columns[column(model, "score", target)][known],
                    probabilities=columns[column(model, "probability", target)][known],
                    flagged=columns[column(model, "positive", target)][known],
                )
                lines.append(line)
    return lines


def _draw_diagonal(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], color="0.8", linewidth=1)


def _draw_roc(lines: list[_Line], figures: Figures) -> None:
    with figures.add("roc", "ROC curves of images. A dot marks each operating point.") as axes:
        for number, line in enumerate(lines):
            style = line_style(number)
            false_positive_rate, sensitivity, _ = roc_curve(line.truth, line.scores)
            axes.plot(false_positive_rate, sensitivity, label=line.name, **style)
            axes.plot(line.flagged[~line.truth].mean(), line.flagged[line.truth].mean(), "o", color=style["color"])
        _draw_diagonal(axes)
        axes.set(xlabel="1 − specificity", ylabel="Sensitivity")


def _draw_precision_recall(lines: list[_Line], figures: Figures) -> None:
    with figures.add("precision-recall", "Precision and recall of images.") as axes:
        for number, line in enumerate(lines):
            precision, recall, _ = precision_recall_curve(line.truth, line.scores, drop_intermediate=True)
            axes.step(recall, precision, where="post", label=line.name, **line_style(number))
        axes.set(xlabel="Recall (sensitivity)", ylabel="Precision (PPV)", ylim=SHARE_LIMITS)


def _draw_reliability(lines: list[_Line], figures: Figures) -> None:
    caption = "Reliability: calibrated models lie on the diagonal. Larger dots hold more images."
    with figures.add("reliability", caption) as axes:
        for number, line in enumerate(lines):
            style = line_style(number)
            images = pd.DataFrame({"said": line.probabilities, "was": line.truth})
            bins = images.groupby(calibration_bin(line.probabilities))
            means = bins.mean()
            steady = means[bins.size() >= _LEAST_IN_BIN]
            axes.plot(steady["said"], steady["was"], label=line.name, linewidth=1, **style)
            areas = np.interp(bins.size(), (0, len(images)), _DOT_AREAS)
            axes.scatter(means["said"], means["was"], s=areas, color=style["color"])
        _draw_diagonal(axes)
        axes.set(xlabel="Predicted probability", ylabel="Share that was positive")


def _draw_froc(comparison: Comparison, figures: Figures) -> None:
    detectors = {
        f"{source.prefix}detector": measured.matches
        for source, measured in zip(comparison.sources, comparison.measured, strict=True)
        if measured.matches and len(measured.matches.true)
    }
    if not detectors:
        return
    lowest = round(np.log2(FROC_RATES[0])) - _FROC_DOUBLINGS_BELOW
    highest = round(np.log2(FROC_RATES[-1]))
    exponents = np.linspace(lowest, highest, _FROC_POINTS)
    ticks = range(lowest, highest + 1)
    with figures.add("froc", "FROC: true boxes found, at an IoU of 0.5, against false boxes.") as axes:
        for number, (name, matches) in enumerate(detectors.items()):
            false_positives, sensitivities = matches.froc_curve()
            reached = np.searchsorted(false_positives, 2**exponents, "right")
            axes.plot(exponents, np.append(0, sensitivities)[reached], label=name, **line_style(number))
        axes.set_xticks(ticks, [f"1/{2**-tick}" if tick < 0 else str(2**tick) for tick in ticks], fontsize=8)
        axes.set(xlabel="False positives an image", ylabel="Sensitivity", ylim=SHARE_LIMITS)
