"""Boxes and heat maps drawn on an image."""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

from data_tools.pixels.geometry import Placement, overlaps

# From Okabe and Ito's palette, which colour-blind readers can tell apart. True boxes are also dashed.
PREDICTED, TRUE, HEAT = (230, 159, 0), (86, 180, 233), (204, 121, 167)


class Box(NamedTuple):
    name: str  # its class
    x1: float
    y1: float
    x2: float
    y2: float
    score: float | None = None


def boxes_of(table: pd.DataFrame) -> list[Box]:
    """From rows of either boxes.csv."""
    return [Box(*row) for row in table.filter(["class", *Box._fields[1:]]).itertuples(index=False)]


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """matplotlib's, since it has accented and Greek letters. Found without importing matplotlib, which is slow."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def draw_overlay(
    picture: np.ndarray,
    boxes: Sequence[Box],
    true_boxes: Sequence[Box] = (),
    heat: tuple[np.ndarray, Placement] | None = None,
    caption: str = "",
) -> Image.Image:
    """`picture` is 8-bit RGB, and the result has its size."""
    image = Image.fromarray(picture if heat is None else _glow(picture, *heat))
    draw, side = ImageDraw.Draw(image), max(image.size)
    line, font = (
        max(1, round(side / 220)),
        _font(max(9, round(side / (34 if len(boxes) + len(true_boxes) < 12 else 60)))),
    )

    taken = [box[1:5] for box in (*boxes, *true_boxes)]

    def label(text: str, near: Sequence[float], colour: tuple[int, int, int]) -> None:
        """On the side of `near` where it hides least of other boxes and labels."""
        size = np.add(draw.textbbox((0, 0), text, font)[2:], (4, 2))
        x1, y1, x2, y2 = np.add(near, (-line, -line, line, line))
        corners = [(x1, y1 - size[1]), (x1, y2), (x2, y1), (x1 - size[0], y1), (x2 - size[0], y1 - size[1])]
        inside = np.minimum(corners, image.size - size).clip(0)
        places = np.hstack([inside, inside + size])
        place = places[overlaps(places, np.reshape(taken, (-1, 4))).sum(1).argmin()].tolist()
        taken.append(place)
        draw.rectangle(place, colour)
        draw.text((place[0] + 2, place[1]), text, "black", font)

    # Outlines lie just outside the box, so that they hide nothing of a small finding.
    for box in true_boxes:
        x1, y1, x2, y2 = box.x1 - line, box.y1 - line, box.x2 + line, box.y2 + line
        for x in np.arange(x1, x2, 6 * line):
            for y in (y1, y2):
                draw.line((x, y, min(x + 3 * line, x2), y), TRUE, line)
        for y in np.arange(y1, y2, 6 * line):
            for x in (x1, x2):
                draw.line((x, y, x, min(y + 3 * line, y2)), TRUE, line)
    for box in boxes:
        draw.rectangle((box.x1 - line, box.y1 - line, box.x2 + line - 1, box.y2 + line - 1), None, PREDICTED, line)
    for box in boxes:
        label(f"{box.name} {box.score:.2f}", box[1:5], PREDICTED)
    for box in true_boxes:
        label(f"true: {box.name}", box[1:5], TRUE)
    if caption and side >= 96:
        label(caption, (0, 0, 0, 0), HEAT)
        label("heat map, not a box", (0, image.height, 0, image.height), HEAT)
    return image


def _glow(picture: np.ndarray, heat: np.ndarray, placement: Placement) -> np.ndarray:
    """A soft tint without any outline, strongest where the classifier found most evidence."""
    spread = cv2.resize(heat.astype(np.float32), placement.canvas, interpolation=cv2.INTER_CUBIC)[placement.region]
    floor = np.median(spread)
    strength = (spread - floor).clip(0) / max(float(spread.max() - floor), 1e-6)
    weight = cv2.resize(0.6 * np.square(strength).astype(np.float32), placement.original)
    return cv2.blendLinear(picture, np.full_like(picture, HEAT), 1 - weight, weight)
