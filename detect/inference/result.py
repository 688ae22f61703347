"""What a model says of one image."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from data_tools.pixels.drawing import Box, draw_overlay
from data_tools.pixels.geometry import Placement
from data_tools.pixels.preprocessing import Preprocessing
from detect.inference.inputs import Item

NOT_LOCALIZED = "positive, not localized"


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
    def placement(self) -> Placement:
        return self.preprocessing.placement(self.item.frame.size, self.item.frame.header.turn)

    def overlay(self, true_boxes: Sequence[Box] = ()) -> Image.Image:
        frame = self.item.frame
        heat = None if self.heat is None else (self.heat, self.placement)
        score = self.columns.get(f"classifier_score:{self.reading}", self.columns.get("classifier_score"))
        caption = self.reading if score is None else f"{self.reading} {score:.2f}"
        return draw_overlay(self.preprocessing.shown(frame), self.boxes, true_boxes, heat, caption if heat else "")

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.overlay().save(buffer, "PNG")
        return buffer.getvalue()
