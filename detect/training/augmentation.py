"""Random changes to training images, with their boxes following. The only user of albumentations."""

from typing import Any

import albumentations
import cv2
import numpy as np

from data_tools.pixels.geometry import areas
from detect.config import Config

_VISIBLE = 0.25  # a box with less of its area left is dropped
_GENTLE = 0.1  # the most shift and zoom for an image whose finding could be anywhere


class Augmentation:
    def __init__(self, config: Config, gentle: bool = False) -> None:
        shift, zoom = (min(value, _GENTLE) if gentle else value for value in (config.shift, config.zoom))
        steps: list[Any] = [albumentations.HorizontalFlip(p=0.5)] * config.flip
        if config.rotate or shift or zoom:
            affine = albumentations.Affine(
                scale=(1 - zoom, 1 + zoom),
                translate_percent={"x": (-shift, shift), "y": (-shift, shift)},
                rotate=(-config.rotate, config.rotate),
                rotate_method="ellipse",  # turning the corners would grow every box
                keep_ratio=True,
                border_mode=cv2.BORDER_CONSTANT,
                p=0.9,
            )
            steps.append(affine)
        if config.perspective and not gentle:
            steps.append(albumentations.Perspective(scale=(0, config.perspective), p=0.5))
        if config.contrast:
            steps.append(albumentations.RandomBrightnessContrast(config.contrast / 2, config.contrast, p=0.8))
        boxes = albumentations.BboxParams("pascal_voc", min_visibility=_VISIBLE, clip=True)
        self._plain = albumentations.Compose(steps)
        self._boxed = (
            albumentations.Compose(steps, boxes) if config.flip or len(steps) > bool(config.contrast) else None
        )

    def __call__(self, pixels: np.ndarray, boxes: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Pixels are uint8 or floats in [0, 1]. Boxes are `[N, 5]`, with the class last."""
        pipeline = self._boxed if self._boxed and len(boxes) else self._plain
        pipeline.set_random_seed(seed)  # or every worker and epoch would repeat the same changes
        if pipeline is self._plain:
            return np.atleast_3d(pipeline(image=pixels)["image"]), boxes
        changed = pipeline(image=pixels, bboxes=boxes)
        return np.atleast_3d(changed["image"]), np.reshape(changed["bboxes"], (-1, 5))


def window(
    pixels: np.ndarray,
    boxes: np.ndarray,
    region: tuple[slice, slice],
    side: int,
    random: np.random.Generator,
    focus: tuple[float, float] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """A square part of the canvas: around one of the boxes, else around `focus`, else anywhere on the image."""
    canvas = np.array(pixels.shape[1::-1])
    size = np.minimum(side, canvas)
    low, high = np.array([[region[1].start, region[0].start], [region[1].stop, region[0].stop]])
    if len(boxes):
        box = boxes[random.integers(len(boxes))]
        focus = (box[:2] + box[2:4]) / 2
    if focus is not None:
        centre = focus + random.uniform(-0.35, 0.35, 2) * size
    else:
        centre = (low + high) / 2 + random.uniform(-0.5, 0.5, 2) * np.maximum(high - low - size / 2, 0)
    left, top = corner = np.clip(centre - size / 2, 0, canvas - size).astype(int)
    moved = boxes.copy()
    moved[:, :4] = (boxes[:, :4] - np.tile(corner, 2)).clip(0, np.tile(size, 2))
    return pixels[top : top + size[1], left : left + size[0]], moved[areas(moved) >= _VISIBLE * areas(boxes)]
