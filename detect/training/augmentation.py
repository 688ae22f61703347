"""Random changes to training images, with their boxes following. The only user of albumentations."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np

from data_tools.pixels.geometry import areas
from detect.config import Config
from detect.extras import no_calls_home

with no_calls_home():
    import albumentations

_VISIBLE = 0.25  # a true box with less of its area left is dropped
_GENTLE = 0.1  # the most shift and zoom for an image whose finding could be anywhere
_OFF_CENTRE = 0.35  # of a window's side: how far from its middle a finding may lie
# How often each change is made. Some images stay as they will be at prediction.
_FLIP_CHANCE = 0.5
_AFFINE_CHANCE = 0.9
_PERSPECTIVE_CHANCE = 0.5
_CONTRAST_CHANCE = 0.8
_GAMMA_CHANCE = 0.8
_TURN_CHANCE = 0.5
_TEXTURE_STEP = 8  # pixels between the points that a negative window may be put on


@dataclass(frozen=True)
class Boxes:
    corners: np.ndarray  # [N, 4]
    classes: np.ndarray  # [N], places in Task.findings

    @classmethod
    def none(cls) -> Boxes:
        return cls(np.empty((0, 4)), np.empty(0, int))

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, kept: np.ndarray | slice) -> Boxes:
        return Boxes(self.corners[kept], self.classes[kept])


@dataclass(frozen=True)
class View:
    """Pixels `[H, W, C]`, with the true boxes and the ignored regions that are on them."""

    pixels: np.ndarray
    boxes: Boxes
    ignored: Boxes = Boxes.none()


class Augmentation:
    def __init__(self, config: Config, gentle: bool = False, quarter_turns: bool = False) -> None:
        """`quarter_turns` needs square pixels."""
        moves = partial(_moves, config, gentle, quarter_turns)

        def following(least_visible: float) -> Any:
            rules = albumentations.BboxParams(
                "pascal_voc", min_visibility=least_visible, clip=True, check_each_transform=False
            )
            return albumentations.Compose(moves() + _shades(config), rules)

        self._moves_boxes = bool(moves())
        self._plain = albumentations.Compose(moves() + _shades(config))
        if self._moves_boxes:
            self._with_boxes = following(_VISIBLE)
            self._with_regions = following(0)  # what is left of an ignored region is still no background

    def __call__(self, view: View, seed: int) -> View:
        """Pixels are uint8, or floats in [0, 1]. The seed alone decides the changes."""
        boxes = view.boxes
        ignored = view.ignored
        if self._moves_boxes and len(ignored):
            _, ignored = _apply(self._with_regions, view.pixels, ignored, seed)
        if self._moves_boxes and len(boxes):
            pixels, boxes = _apply(self._with_boxes, view.pixels, boxes, seed)
        else:
            self._plain.set_random_seed(seed)
            pixels = self._plain(image=view.pixels)["image"]
        return View(np.atleast_3d(pixels), boxes, ignored)


def _apply(pipeline: Any, pixels: np.ndarray, boxes: Boxes, seed: int) -> tuple[np.ndarray, Boxes]:
    pipeline.set_random_seed(seed)
    changed = pipeline(image=pixels, bboxes=np.column_stack([boxes.corners, boxes.classes]))
    rows = np.reshape(changed["bboxes"], (-1, 5))
    return changed["image"], Boxes(corners=rows[:, :4], classes=rows[:, 4].astype(int))


def _moves(config: Config, gentle: bool, quarter_turns: bool) -> list[Any]:
    shift = min(config.shift, _GENTLE) if gentle else config.shift
    zoom = min(config.zoom, _GENTLE) if gentle else config.zoom
    steps: list[Any] = []
    if quarter_turns:
        steps.append(albumentations.SquareSymmetry(p=_TURN_CHANCE))
    if config.flip:
        steps.append(albumentations.HorizontalFlip(p=_FLIP_CHANCE))
    if config.rotate or shift or zoom:
        affine = albumentations.Affine(
            scale=(1 - zoom, 1 + zoom),
            translate_percent={"x": (-shift, shift), "y": (-shift, shift)},
            rotate=(-config.rotate, config.rotate),
            rotate_method="ellipse",  # turning the corners would grow every box
            keep_ratio=False,
            border_mode=cv2.BORDER_CONSTANT,
            p=_AFFINE_CHANCE,
        )
        steps.append(affine)
    if config.perspective and not gentle:
        steps.append(albumentations.Perspective(scale=(0, config.perspective), p=_PERSPECTIVE_CHANCE))
    return steps


def _shades(config: Config) -> list[Any]:
    steps: list[Any] = []
    if config.gamma:
        percents = (100 * (1 - config.gamma), 100 / (1 - config.gamma))
        steps.append(albumentations.RandomGamma(percents, p=_GAMMA_CHANCE))
    if config.contrast:
        steps.append(albumentations.RandomBrightnessContrast(config.contrast / 2, config.contrast, p=_CONTRAST_CHANCE))
    return steps


def window(
    view: View, side: int, random: np.random.Generator, focus: tuple[float, float] | None = None, margin: int = 0
) -> View:
    """A square part of the canvas: around one of the boxes, else around `focus`, else where there is something to see.

    A `margin` around it gives a turn or a zoom real pixels to bring into view. `trim` takes it off again.
    """
    canvas = np.array(view.pixels.shape[1::-1])
    size = np.minimum(side, canvas)
    if len(view.boxes):
        box = view.boxes.corners[random.integers(len(view.boxes))]
        focus = (box[:2] + box[2:]) / 2
    elif focus is None:
        focus = _textured_point(view.pixels, random)
    centre = focus + random.uniform(-_OFF_CENTRE, _OFF_CENTRE, 2) * size
    corner = np.clip(centre - size / 2, 0, canvas - size).astype(int)
    return _part(view, corner - margin, size + 2 * margin)


def trim(view: View, margin: int) -> View:
    return _part(view, np.full(2, margin), np.array(view.pixels.shape[1::-1]) - 2 * margin)


def _textured_point(pixels: np.ndarray, random: np.random.Generator) -> tuple[float, float]:
    """Any point that differs from the one beside it, so that few windows are spent on air or padding."""
    points = pixels[::_TEXTURE_STEP, ::_TEXTURE_STEP, 0].astype(np.float32)
    change = np.abs(np.diff(points, axis=1))
    rows, columns = np.nonzero(change >= change.mean() / 2)
    choice = random.integers(len(rows))
    return (columns[choice] + 0.5) * _TEXTURE_STEP, rows[choice] * _TEXTURE_STEP


def _part(view: View, corner: np.ndarray, size: np.ndarray) -> View:
    """Black where it reaches beyond the view."""

    def cut(boxes: Boxes, least_visible: float) -> Boxes:
        if not len(boxes):
            return boxes
        corners = (boxes.corners - np.tile(corner, 2)).clip(0, np.tile(size, 2))
        left_over = areas(corners)
        return Boxes(corners, boxes.classes)[(left_over > 0) & (left_over >= least_visible * areas(boxes.corners))]

    left, top = np.maximum(corner, 0)
    right, bottom = corner + size
    inner = view.pixels[top:bottom, left:right]
    pixels = np.zeros((*size[::-1], inner.shape[2]), inner.dtype)
    x, y = np.maximum(-corner, 0)
    pixels[y : y + inner.shape[0], x : x + inner.shape[1]] = inner
    return View(pixels, cut(view.boxes, _VISIBLE), cut(view.ignored, 0))


def shrink(view: View, side: int) -> View:
    """The whole canvas at the size of a window, for an image whose finding has no box and could be anywhere."""
    canvas = np.array(view.pixels.shape[1::-1])
    size = np.minimum(side, canvas)
    ignored = Boxes(view.ignored.corners * np.tile(size / canvas, 2), view.ignored.classes)
    return View(np.atleast_3d(cv2.resize(view.pixels, size.tolist())), view.boxes, ignored)
