"""Random changes to training images, with their boxes following. The only user of albumentations."""

from dataclasses import dataclass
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


@dataclass(frozen=True)
class Boxes:
    corners: np.ndarray  # [N, 4]
    classes: np.ndarray  # [N], places in Task.findings

    @classmethod
    def none(cls) -> "Boxes":
        return cls(np.empty((0, 4)), np.empty(0, int))

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, kept: np.ndarray | slice) -> "Boxes":
        return Boxes(self.corners[kept], self.classes[kept])


@dataclass(frozen=True)
class View:
    """Pixels `[H, W, C]`, with the true boxes and the ignored regions that are on them."""

    pixels: np.ndarray
    boxes: Boxes
    ignored: Boxes = Boxes.none()


class Augmentation:
    def __init__(self, config: Config, gentle: bool = False) -> None:
        def following(least_visible: float) -> Any:
            rules = albumentations.BboxParams("pascal_voc", min_visibility=least_visible, clip=True)
            return albumentations.Compose(_moves(config, gentle) + _shades(config), rules)

        self._moves_boxes = bool(_moves(config, gentle))
        self._plain = albumentations.Compose(_moves(config, gentle) + _shades(config))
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


def _moves(config: Config, gentle: bool) -> list[Any]:
    shift = min(config.shift, _GENTLE) if gentle else config.shift
    zoom = min(config.zoom, _GENTLE) if gentle else config.zoom
    steps: list[Any] = []
    if config.flip:
        steps.append(albumentations.HorizontalFlip(p=_FLIP_CHANCE))
    if config.rotate or shift or zoom:
        affine = albumentations.Affine(
            scale=(1 - zoom, 1 + zoom),
            translate_percent={"x": (-shift, shift), "y": (-shift, shift)},
            rotate=(-config.rotate, config.rotate),
            rotate_method="ellipse",  # turning the corners would grow every box
            keep_ratio=True,
            border_mode=cv2.BORDER_CONSTANT,
            p=_AFFINE_CHANCE,
        )
        steps.append(affine)
    if config.perspective and not gentle:
        steps.append(albumentations.Perspective(scale=(0, config.perspective), p=_PERSPECTIVE_CHANCE))
    return steps


def _shades(config: Config) -> list[Any]:
    if not config.contrast:
        return []
    return [albumentations.RandomBrightnessContrast(config.contrast / 2, config.contrast, p=_CONTRAST_CHANCE)]


def window(
    view: View,
    region: tuple[slice, slice],
    side: int,
    random: np.random.Generator,
    focus: tuple[float, float] | None = None,
) -> View:
    """A square part of the canvas: around one of the boxes, else around `focus`, else anywhere in `region`."""
    canvas = np.array(view.pixels.shape[1::-1])
    size = np.minimum(side, canvas)
    if len(view.boxes):
        box = view.boxes.corners[random.integers(len(view.boxes))]
        focus = (box[:2] + box[2:]) / 2
    if focus is not None:
        centre = focus + random.uniform(-_OFF_CENTRE, _OFF_CENTRE, 2) * size
    else:
        rows, columns = region
        low = np.array([columns.start, rows.start])
        high = np.array([columns.stop, rows.stop])
        centre = (low + high) / 2 + random.uniform(-0.5, 0.5, 2) * np.maximum(high - low - size / 2, 0)
    corner = np.clip(centre - size / 2, 0, canvas - size).astype(int)

    def cut(boxes: Boxes, least_visible: float) -> Boxes:
        if not len(boxes):
            return boxes
        corners = (boxes.corners - np.tile(corner, 2)).clip(0, np.tile(size, 2))
        left_over = areas(corners)
        return Boxes(corners, boxes.classes)[(left_over > 0) & (left_over >= least_visible * areas(boxes.corners))]

    left, top = corner
    width, height = size
    return View(view.pixels[top : top + height, left : left + width], cut(view.boxes, _VISIBLE), cut(view.ignored, 0))


def shrink(view: View, side: int) -> View:
    """The whole canvas at the size of a window, for an image whose finding has no box and could be anywhere."""
    canvas = np.array(view.pixels.shape[1::-1])
    size = np.minimum(side, canvas)
    ignored = Boxes(view.ignored.corners * np.tile(size / canvas, 2), view.ignored.classes)
    return View(np.atleast_3d(cv2.resize(view.pixels, size.tolist())), view.boxes, ignored)
