"""What a model says of one image."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from data_tools.pixels.drawing import Box, draw_overlay, windows_of
from data_tools.pixels.geometry import Placement
from data_tools.pixels.preprocessing import Preprocessing
from data_tools.task import Task, column
from detect.inference.stream import Item

# What an image or a patient is read as, if not as a class.
POSITIVE = "positive"
NOT_LOCALIZED = "positive, not localized"
NEGATIVE = "negative"
FAILED = "failed"
INCOMPLETE = "incomplete"  # a patient in whom nothing was found, and of whom not all was seen


def reading_of(row: Mapping[str, Any], task: Task) -> str:
    """From a row of decisions."""
    by_classifier = row.get(column("classifier", "positive"))
    if (by_detector := row.get(column("detector", "positive"))) is not None:
        return POSITIVE if by_detector else NOT_LOCALIZED if by_classifier else NEGATIVE
    if not task.has_any and not task.exclusive:
        return "|".join(name for name in task.classes if row[column("classifier", "positive", name)]) or NEGATIVE
    return row.get(column("classifier", "class")) or (POSITIVE if by_classifier else NEGATIVE)


def is_flagged(reading: str, task: Task) -> bool:
    return reading not in (NEGATIVE, task.negative)


class Decision(NamedTuple):
    score: float
    probability: float
    positive: bool


@dataclass(frozen=True)
class Result:
    """In a notebook it displays as its overlay."""

    image_id: str
    reading: str  # positive; positive, not localized; negative; or the class, where classes exclude each other
    boxes: list[Box]  # those that pass the threshold, in pixels of the original image
    columns: dict[str, Any] = field(repr=False)  # its row of images.csv
    flagged: bool = field(repr=False)  # not read as negative
    heat: np.ndarray | None = field(repr=False)  # over the model's canvas, where no box tells the place
    item: Item = field(repr=False)
    preprocessing: Preprocessing = field(repr=False)

    def decision(self, model: str) -> Decision:
        """On "any finding", by `detector`, `classifier` or `fused`."""
        score, probability, positive = (self.columns[f"{model}_{kind}"] for kind in Decision._fields)
        return Decision(score, probability, bool(positive))

    @property
    def unfamiliar(self) -> bool:
        """The image is unlike those that the model was trained on."""
        return bool(self.columns.get("unfamiliar"))

    @property
    def placement(self) -> Placement:
        return self.item.placement

    def overlay(self, true_boxes: Sequence[Box] = ()) -> Image.Image:
        return self.drawn_on(windows_of(self.preprocessing, self.item.frame)[0], true_boxes)

    def drawn_on(self, picture: np.ndarray, true_boxes: Sequence[Box]) -> Image.Image:
        heat = None if self.heat is None else (self.heat, self.placement)
        score = self.columns.get(f"classifier_score:{self.reading}", self.columns.get("classifier_score"))
        caption = self.reading if score is None else f"{self.reading} {score:.2f}"
        return draw_overlay(picture, self.boxes, true_boxes, heat, caption if heat else "")

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.overlay().save(buffer, "PNG")
        return buffer.getvalue()
