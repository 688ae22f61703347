"""Pictures for people: an image in the model's windows, and boxes and heat maps drawn on it."""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

from data_tools.pixels.frame import Frame
from data_tools.pixels.geometry import Placement, Turn, overlaps
from data_tools.pixels.preprocessing import Preprocessing

Colour = tuple[int, int, int]

# From Okabe and Ito's palette, which colour-blind readers can tell apart. True boxes are also dashed.
PREDICTED = (230, 159, 0)
TRUE = (86, 180, 233)
HEAT = (204, 121, 167)

# Shares of the longer side, so that every overlay looks the same once it is fitted to a screen.
_LINE_SHARE = 1 / 400
_FONT_SHARE = 1 / 56
_LEAST_FONT = 9  # pixels; smaller cannot be read
_LEAST_CAPTIONED = 96  # on a smaller image, captions would hide most of it
_DASH = 4  # line widths
_HEAT_OPACITY = 0.6  # at its peak, so that the anatomy shows through
# What of the patient lies at the left and at the top of the radiological view.
_USUAL_SIDES = {"axial": ("right", "front"), "coronal": ("right", "head"), "sagittal": ("front", "head")}


class Box(NamedTuple):
    name: str  # its class
    x1: float
    y1: float
    x2: float
    y2: float
    score: float | None = None

    @property
    def corners(self) -> tuple[float, float, float, float]:
        return self.x1, self.y1, self.x2, self.y2


class View(NamedTuple):
    """What a reader must know of a picture that is left as its file stores it."""

    aspect: float = 1.0  # a pixel's height over its width
    turned: str = ""  # a warning; empty for the radiological view

    @classmethod
    def of(cls, frame: Frame) -> View:
        turn = Turn.parse(frame.header.turn)
        if not (turn.transpose or turn.flip or turn.mirror):
            return cls(turn.aspect)
        across = ("at the top", "at the bottom") if turn.transpose else ("on the left", "on the right")
        down = ("on the left", "on the right") if turn.transpose else ("at the top", "at the bottom")
        side, end = _USUAL_SIDES[frame.header.plane]
        places = f"the patient's {side} is {across[turn.mirror]}, and their {end} {down[turn.flip]}"
        return cls(turn.aspect, f"Not the usual view: {places}.")


def boxes_of(table: pd.DataFrame) -> list[Box]:
    """From rows of either boxes.csv."""
    return [Box(*row) for row in table.filter(["class", *Box._fields[1:]]).itertuples(index=False)]


def window_names(preprocessing: Preprocessing) -> list[str]:
    """One for each picture of `windows_of`. An image with only one way to be seen has an empty name."""
    if preprocessing.intensity == "window":
        return list(preprocessing.windows)
    if preprocessing.source_channels in (1, 3):
        return [""]
    return [f"channel {number + 1}" for number in range(preprocessing.source_channels)]


def windows_of(preprocessing: Preprocessing, frame: Frame) -> list[np.ndarray]:
    """8-bit pictures at the frame's own size: grey `[H, W]`, or RGB `[H, W, 3]`."""
    parts = preprocessing.mapped_parts(frame)
    parts = [part if part.dtype == np.uint8 else cv2.convertScaleAbs(part, alpha=255) for part in parts]
    if preprocessing.source_channels == 3 and preprocessing.intensity != "window":
        return [parts[0] if len(parts) == 1 else np.dstack(parts)]
    return [plane for part in parts for plane in cv2.split(part)]


def shrink(picture: np.ndarray, side: int) -> np.ndarray:
    """To at most `side` pixels each way."""
    height, width = picture.shape[:2]
    if max(width, height) <= side:
        return picture
    inner = Placement.of((width, height), (side, side)).inner
    return cv2.resize(picture, inner, interpolation=cv2.INTER_AREA)


def heat_opacity(heat: np.ndarray, placement: Placement) -> np.ndarray:
    """`[H, W]` over the original image, from 0 to 255: strongest where the classifier found most evidence."""
    spread = cv2.resize(heat.astype(np.float32), placement.canvas, interpolation=cv2.INTER_CUBIC)
    on_image = spread[placement.region]
    floor = np.median(on_image)
    strength = (spread - floor).clip(0) / max(float(on_image.max() - floor), 1e-6)
    return placement.restore((255 * _HEAT_OPACITY * np.square(strength.clip(max=1))).astype(np.uint8))


def draw_overlay(
    picture: np.ndarray,
    boxes: Sequence[Box],
    true_boxes: Sequence[Box] = (),
    heat: tuple[np.ndarray, Placement] | None = None,
    caption: str = "",
) -> Image.Image:
    """`picture` is 8-bit grey or RGB. The result is RGB, and has its size."""
    image = Image.fromarray(picture).convert("RGB")
    if heat is not None:
        image.paste(HEAT, mask=Image.fromarray(heat_opacity(*heat)))
    pen = _Pen(image, [*boxes, *true_boxes])
    for box in true_boxes:
        pen.dashed(box, TRUE)
    for box in boxes:
        pen.solid(box, PREDICTED)
    for box in boxes:
        pen.label(f"{box.name} {box.score:.2f}", box.corners, PREDICTED)
    for box in true_boxes:
        pen.label(f"true: {box.name}", box.corners, TRUE)
    if caption and max(image.size) >= _LEAST_CAPTIONED:
        bottom = image.height
        pen.label(caption, (0, 0, 0, 0), HEAT, opaque=True)
        pen.label("heat map, not a box", (0, bottom, 0, bottom), HEAT, opaque=True)
    return image


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """matplotlib's, since it has accented and Greek letters. Found without importing matplotlib, which is slow."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


class _Pen:
    """Outlines lie just outside their box, so that they hide nothing of a small finding."""

    def __init__(self, image: Image.Image, boxes: Sequence[Box]) -> None:
        self.image = image
        self.draw = ImageDraw.Draw(image)
        self.line = max(1, round(max(image.size) * _LINE_SHARE))
        self.font = _font(max(_LEAST_FONT, round(max(image.size) * _FONT_SHARE)))
        self.taken = [box.corners for box in boxes]

    def _around(self, corners: Sequence[float]) -> list[float]:
        return np.add(corners, (-self.line, -self.line, self.line, self.line)).tolist()

    def solid(self, box: Box, colour: Colour) -> None:
        x1, y1, x2, y2 = self._around(box.corners)
        self.draw.rectangle((x1, y1, x2 - 1, y2 - 1), outline=colour, width=self.line)

    def dashed(self, box: Box, colour: Colour) -> None:
        x1, y1, x2, y2 = self._around(box.corners)
        dash = _DASH * self.line
        for x in np.arange(x1, x2, 2 * dash):
            for y in (y1, y2):
                self.draw.line((x, y, min(x + dash, x2), y), colour, self.line)
        for y in np.arange(y1, y2, 2 * dash):
            for x in (x1, x2):
                self.draw.line((x, y, x, min(y + dash, y2)), colour, self.line)

    def label(self, text: str, near: Sequence[float], colour: Colour, opaque: bool = False) -> None:
        """On the side of `near` where it hides least of other boxes and labels."""
        margin = 2 * self.line
        *_, right, bottom = self.draw.textbbox((0, 0), text, self.font)
        width = right + 2 * margin
        height = bottom + margin
        x1, y1, x2, y2 = self._around(near)
        corners = [(x1, y1 - height), (x1, y2), (x2, y1), (x1 - width, y1), (x2 - width, y1 - height)]
        inside = np.minimum(corners, (self.image.width - width, self.image.height - height)).clip(0)
        places = np.hstack([inside, inside + (width, height)])
        hidden = overlaps(places, np.reshape(self.taken, (-1, 4))).sum(1)
        left, top, *_ = place = tuple(places[hidden.argmin()].tolist())
        self.taken.append(place)
        if opaque:
            self.draw.rectangle(place, colour)
            self.draw.text((left + margin, top), text, "black", self.font)
        else:
            self.draw.text((left + margin, top), text, colour, self.font, stroke_width=self.line, stroke_fill="black")
