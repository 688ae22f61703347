"""The confusion matrices of a comparison."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from data_tools.task import column
from detect.evaluation.classification import class_numbers
from detect.evaluation.comparison import Comparison
from detect.evaluation.measure import Measured
from detect.report.figures import Figures

_MOST_MATRICES = 6
_LONGEST_NAME = 24  # characters; longer ones would squeeze the matrix
_LONGEST_LEVEL = 12  # characters; longer ones are slanted
_MOST_WITH_ZEROS = 10  # classes; in a larger matrix, zeros would hide the mistakes
_DARK = 0.6  # a cell with a larger share needs white letters
_MARGIN_INCHES = 2.2
_CELL_INCHES = 0.35
_MOST_INCHES = 9


@dataclass(frozen=True)
class _Matrix:
    model: str
    subject: str  # in the file's name
    classes: list[str]
    counts: np.ndarray  # true classes down, predicted ones across


def draw_confusions(comparison: Comparison, figures: Figures) -> None:
    """At the level of the primary comparison, whose own come first."""
    matrices = chain(_of_question(comparison), _of_classes(comparison))
    for matrix in islice(matrices, _MOST_MATRICES):
        _draw(matrix, comparison.question.level, figures)


def _models(comparison: Comparison) -> Iterator[tuple[str, str, Measured]]:
    """The full name and the kind of each, with its source's measurements."""
    for source, measured in zip(comparison.sources, comparison.measured, strict=True):
        for model in measured.predictions.models:
            yield source.prefix + model, model, measured


def _of_question(comparison: Comparison) -> Iterator[_Matrix]:
    question = comparison.question
    endpoint = question.endpoint
    classes = [endpoint.other or "the rest", endpoint.positive] if endpoint else ["negative", "positive"]
    for name, model, measured in _models(comparison):
        keys = [(model, question.level, question.metric(count)) for count in ("tn", "fp", "fn", "tp")]
        if keys[0] in measured.results:
            counts = np.reshape([measured.results[key].value for key in keys], (2, 2))
            yield _Matrix(name, question.target, classes, counts)


def _of_classes(comparison: Comparison) -> Iterator[_Matrix]:
    level = comparison.question.level
    for name, model, measured in _models(comparison):
        predicted = measured.columns[level].get(column(model, "class"))
        if predicted is not None:
            cases, _ = measured.cohort.level(level)
            classes, true, called = class_numbers(cases, predicted, measured.cohort.task)
            counts = np.zeros((len(classes), len(classes)))
            known = true >= 0
            np.add.at(counts, (true[known], called[known]), 1)
            yield _Matrix(name, "classes", classes, counts)


def _draw(matrix: _Matrix, level: str, figures: Figures) -> None:
    names = [name[:_LONGEST_NAME] or "negative" for name in matrix.classes]
    places = range(len(matrix.classes))
    side = min(_MOST_INCHES, _MARGIN_INCHES + _CELL_INCHES * len(places))
    shares = matrix.counts / matrix.counts.sum(1, keepdims=True).clip(1)
    caption = f"{matrix.model}: {level}s by true and predicted class."
    with figures.add(f"confusion-{matrix.subject}-{matrix.model}", caption, size=(side + _CELL_INCHES, side)) as axes:
        axes.imshow(shares, "Blues", vmin=0, vmax=1)
        for (true, called), count in np.ndenumerate(matrix.counts):
            if count or len(places) <= _MOST_WITH_ZEROS:
                colour = "white" if shares[true, called] > _DARK else "black"
                axes.text(called, true, f"{count:,.0f}", ha="center", va="center", color=colour)
        if len(places) > 2 or max(map(len, names)) > _LONGEST_LEVEL:
            axes.set_xticks(places, names, rotation=40, ha="right")
        else:
            axes.set_xticks(places, names)
        axes.set_yticks(places, names)
        axes.set(xlabel="Predicted", ylabel="True")
