"""The confusion matrices of a comparison."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from data_tools.task import column
from detect.evaluation.classification import class_numbers
from detect.evaluation.comparison import Comparison
from detect.report.figures import Figures

_MOST_MATRICES = 6
_LONGEST_NAME = 24  # characters; longer ones would squeeze the matrix
_MOST_WITH_ZEROS = 10  # classes; in a larger matrix, zeros would hide the mistakes
_DARK = 0.6  # a cell with a larger share needs white letters
_MARGIN_INCHES = 2.2
_CELL_INCHES = 0.35
_MOST_INCHES = 9


@dataclass(frozen=True)
class _Matrix:
    model: str
    classes: list[str]
    counts: np.ndarray  # true classes down, predicted ones across


def draw_confusions(comparison: Comparison, figures: Figures) -> None:
    for number, matrix in enumerate(islice(_matrices(comparison), _MOST_MATRICES), 1):
        _draw(f"confusion-{number}", matrix, figures)


def _matrices(comparison: Comparison) -> Iterator[_Matrix]:
    for source, measured in zip(comparison.sources, comparison.measured, strict=True):
        cohort = measured.cohort
        for model in measured.predictions.models:
            if (model, "image", "tp") in measured.results:
                cells = [measured.results[model, "image", name].value for name in ("tn", "fp", "fn", "tp")]
                yield _Matrix(source.prefix + model, ["negative", "positive"], np.reshape(cells, (2, 2)))
            predicted = measured.columns["image"].get(column(model, "class"))
            if predicted is not None:
                names, true, called = class_numbers(cohort.images, predicted, cohort.task)
                counts = np.zeros((len(names), len(names)))
                known = true >= 0
                np.add.at(counts, (true[known], called[known]), 1)
                yield _Matrix(source.prefix + model, [name[:_LONGEST_NAME] or "negative" for name in names], counts)


def _draw(name: str, matrix: _Matrix, figures: Figures) -> None:
    places = range(len(matrix.classes))
    side = min(_MOST_INCHES, _MARGIN_INCHES + _CELL_INCHES * len(places))
    shares = matrix.counts / matrix.counts.sum(1, keepdims=True).clip(1)
    caption = f"{matrix.model}: images by true and predicted class."
    with figures.add(name, caption, size=(side + _CELL_INCHES, side)) as axes:
        axes.imshow(shares, "Blues", vmin=0, vmax=1)
        for (true, called), count in np.ndenumerate(matrix.counts):
            if count or len(places) <= _MOST_WITH_ZEROS:
                colour = "white" if shares[true, called] > _DARK else "black"
                axes.text(called, true, f"{count:,.0f}", ha="center", va="center", color=colour)
        if len(places) > 2:
            axes.set_xticks(places, matrix.classes, rotation=40, ha="right")
        else:
            axes.set_xticks(places, matrix.classes)
        axes.set_yticks(places, matrix.classes)
        axes.set(xlabel="Predicted", ylabel="True")
