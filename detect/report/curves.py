"""The curves of a comparison: ROC, precision and recall, reliability and FROC."""

import textwrap
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.metrics import precision_recall_curve, roc_curve

from data_tools.task import column
from detect.evaluation.boxes import FROC_RATES
from detect.evaluation.classification import calibration_bin, roc_band
from detect.evaluation.comparison import Comparison
from detect.evaluation.intervals import Estimate
from detect.evaluation.resampling import Resamples
from detect.report.figures import SHARE_LIMITS, Figures, line_style

_MOST_LINES = 12  # more cannot be told apart
_MOST_BANDS = 6
_BANDS_OPACITY = 0.36  # of all together
_BAND_RATES = np.linspace(0, 1, 101) ** 2  # dense where good curves bend
_LEGEND_LINE_INCHES = 0.17
_LONGEST_NAME = 28  # characters on a line of a legend
_LEAST_IN_BIN = 5  # a line through bins of fewer cases would only zigzag
_DOT_AREAS = (6, 106)  # for a bin of no cases, and of all
_FROC_DOUBLINGS_BELOW = 3  # the axis starts below the rates that are reported, where good detectors differ
_FROC_POINTS = 300

Curve = tuple[np.ndarray, np.ndarray]  # rates of false positives, and sensitivities


@dataclass(frozen=True)
class _Line:
    """One model's answers on the cases whose truth is known."""

    name: str
    truth: np.ndarray
    scores: np.ndarray
    probabilities: np.ndarray
    flagged: np.ndarray
    resamples: Resamples
    auroc: Estimate


def draw_curves(comparison: Comparison, figures: Figures, loose_iou: float) -> None:
    question = comparison.question
    about = str(question) if question.defined else f"each class against the rest, on {question.level}s"
    if lines := _lines(comparison)[:_MOST_LINES]:
        _draw_roc(lines, about, figures)
        _draw_precision_recall(lines, about, figures)
        _draw_reliability(lines, about, figures)
    of_boxes = {}
    of_lesions = {}
    for source, measured in zip(comparison.sources, comparison.measured, strict=True):
        name = _legend_name(f"{source.prefix}detector")
        if measured.matches and len(measured.matches.true):
            of_boxes[name] = measured.matches.froc_curve()
        if measured.lesions and len(measured.lesions.lesion_rows):
            of_lesions[name] = measured.lesions.froc_curve()
    if of_boxes:
        with figures.add("froc", "FROC: true boxes found, at an IoU of 0.5, against false boxes.") as axes:
            _draw_froc(of_boxes, axes)
            axes.set(xlabel="False positives per image", ylabel="Box sensitivity")
    if of_lesions:
        caption = (
            f"FROC of lesions, linked across slices: those found, at an IoU of {loose_iou:g}, against false alarms."
        )
        with figures.add("froc-lesions", caption) as axes:
            _draw_froc(of_lesions, axes)
            axes.set(xlabel="False alarms per scan", ylabel="Lesion sensitivity")


def _legend_name(name: str) -> str:
    """matplotlib hides a label that starts with an underscore."""
    return textwrap.fill(name, _LONGEST_NAME, initial_indent=" " if name.startswith("_") else "")


def _lines(comparison: Comparison) -> list[_Line]:
    """One for each model, on the primary comparison; where there is none, for each class."""
    question = comparison.question
    table, resamples = comparison.measured[0].cohort.level(question.level)
    if question.defined:
        truths = {question.target: question.truth(table)}
    else:
        truths = {name: values.to_numpy() for name, values in question.task.truth(table).items()}
    lines = []
    for source, measured in zip(comparison.sources, comparison.measured, strict=True):
        columns = measured.columns[question.level]
        for model in measured.predictions.models:
            for target, truth in truths.items():
                auroc = measured.results.get((model, question.level, f"auroc:{target}" if target else "auroc"))
                if auroc is None or np.isnan(auroc.value):
                    continue
                known = ~np.isnan(truth)
                line = _Line(
                    name=_legend_name(source.prefix + model + ("" if question.defined else f": {target}")),
                    truth=truth[known] == 1,
                    scores=columns[column(model, "score", target)][known],
                    probabilities=columns[column(model, "probability", target)][known],
                    flagged=columns[column(model, "positive", target)][known],
                    resamples=resamples.of(known),
                    auroc=auroc,
                )
                lines.append(line)
    return lines


def _draw_diagonal(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], color="0.8", linewidth=1, zorder=0)


def _draw_roc(lines: list[_Line], about: str, figures: Figures) -> None:
    banded = len(lines) <= _MOST_BANDS
    caption = f"ROC curves of {about}. Dots mark the operating points, and brackets hold 95% intervals."
    if banded:
        caption += " Bands are pointwise 95% intervals of sensitivity."
    legend_lines = sum(line.name.count("\n") + 1 for line in lines)
    with figures.add("roc", caption, size=(3.8, 3.5 + _LEGEND_LINE_INCHES * legend_lines)) as axes:
        for number, line in enumerate(lines):
            style = line_style(number)
            false_positive_rate, sensitivity, _ = roc_curve(line.truth, line.scores)
            label = "{}: AUROC {:.3f} ({:.3f}–{:.3f})".format(line.name, line.auroc.value, *line.auroc.interval)
            axes.plot(false_positive_rate, sensitivity, label=label.removesuffix(" (nan–nan)"), **style)
            axes.plot(line.flagged[~line.truth].mean(), line.flagged[line.truth].mean(), "o", color=style["color"])
            if banded:
                low, high = roc_band(line.truth, line.scores, line.resamples, _BAND_RATES)
                opacity = _BANDS_OPACITY / max(len(lines), 2)
                axes.fill_between(_BAND_RATES, low, high, color=style["color"], alpha=opacity, linewidth=0)
        _draw_diagonal(axes)
        axes.set(xlabel="1 − specificity", ylabel="Sensitivity")
        axes.figure.legend(loc="outside lower center", fontsize=7)


def _draw_precision_recall(lines: list[_Line], about: str, figures: Figures) -> None:
    with figures.add("precision-recall", f"Precision and recall of {about}.") as axes:
        for number, line in enumerate(lines):
            precision, recall, _ = precision_recall_curve(line.truth, line.scores, drop_intermediate=True)
            axes.step(recall, precision, where="post", label=line.name, **line_style(number))
        axes.set(xlabel="Recall (sensitivity)", ylabel="Precision (PPV)", ylim=SHARE_LIMITS)


def _draw_reliability(lines: list[_Line], about: str, figures: Figures) -> None:
    caption = f"Reliability of {about}: calibrated models lie on the diagonal. Larger dots hold more cases."
    with figures.add("reliability", caption) as axes:
        for number, line in enumerate(lines):
            style = line_style(number)
            cases = pd.DataFrame({"said": line.probabilities, "was": line.truth})
            bins = cases.groupby(calibration_bin(line.probabilities))
            means = bins.mean()
            steady = means[bins.size() >= _LEAST_IN_BIN]
            axes.plot(steady["said"], steady["was"], label=line.name, linewidth=1, **style)
            areas = np.interp(bins.size(), (0, len(cases)), _DOT_AREAS)
            axes.scatter(means["said"], means["was"], s=areas, color=style["color"])
        _draw_diagonal(axes)
        axes.set(xlabel="Predicted probability", ylabel="Share that was positive")


def _draw_froc(curves: dict[str, Curve], axes: Axes) -> None:
    lowest = round(np.log2(FROC_RATES[0])) - _FROC_DOUBLINGS_BELOW
    highest = round(np.log2(FROC_RATES[-1]))
    exponents = np.linspace(lowest, highest, _FROC_POINTS)
    ticks = range(lowest, highest + 1)
    for number, (name, (false_positives, sensitivities)) in enumerate(curves.items()):
        reached = np.searchsorted(false_positives, 2**exponents, "right")
        axes.plot(exponents, np.append(0, sensitivities)[reached], label=name, **line_style(number))
    axes.set_xticks(ticks, [f"1/{2**-tick}" if tick < 0 else str(2**tick) for tick in ticks], fontsize=8)
    axes.set(ylim=SHARE_LIMITS)
