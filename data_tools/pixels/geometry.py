"""Resizing with its exact inverse. Boxes are `[N, 4]` arrays of x1, y1, x2, y2; sizes are (width, height)."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

Size = tuple[int, int]

_STEPS = ("transpose", "flip", "mirror", "reverse")
_SQUARE = 0.01  # pixels whose sides differ by less are square


@dataclass(frozen=True)
class Turn:
    """How a slice is brought into the radiological view, so that a prone scan looks like any other.

    Oblong pixels are made square as well.

    The steps are taken in this order. In tables a turn is written as `flip+mirror`, `aspect=1.25` or `none`.
    """

    transpose: bool = False
    flip: bool = False  # top to bottom
    mirror: bool = False  # left to right
    reverse: bool = False  # the file's own normal points against the order of the series
    aspect: float = 1  # a stored pixel's height over its width

    @classmethod
    @cache
    def parse(cls, text: str) -> Turn:
        steps = dict(step.partition("=")[::2] for step in text.split("+"))
        return cls(**{name: name in steps for name in _STEPS}, aspect=float(steps.get("aspect", 1)))

    def __str__(self) -> str:
        steps = [name for name in _STEPS if getattr(self, name)]
        if abs(self.aspect - 1) > _SQUARE:
            steps.append(f"aspect={self.aspect:.4g}")
        return "+".join(steps) or "none"

    def extent(self, size: Size) -> tuple[float, float]:
        """The turned image's true proportions, in the shorter side of a pixel."""
        extent = size[0] / min(self.aspect, 1), size[1] * max(self.aspect, 1)
        return extent[::-1] if self.transpose else extent

    def size(self, size: Size) -> Size:
        return size[::-1] if self.transpose else size

    def pixels(self, pixels: np.ndarray) -> np.ndarray:
        return self._flipped(pixels.swapaxes(0, 1) if self.transpose else pixels)

    def pixels_back(self, pixels: np.ndarray) -> np.ndarray:
        pixels = self._flipped(pixels)
        return pixels.swapaxes(0, 1) if self.transpose else pixels

    def boxes(self, boxes: np.ndarray, original: Size) -> np.ndarray:
        return self._flipped_boxes(boxes[..., [1, 0, 3, 2]] if self.transpose else boxes, original)

    def boxes_back(self, boxes: np.ndarray, original: Size) -> np.ndarray:
        boxes = self._flipped_boxes(boxes, original)
        return boxes[..., [1, 0, 3, 2]] if self.transpose else boxes

    def _flipped(self, pixels: np.ndarray) -> np.ndarray:
        return pixels[:: -1 if self.flip else 1, :: -1 if self.mirror else 1]

    def _flipped_boxes(self, boxes: np.ndarray, original: Size) -> np.ndarray:
        width, height = self.size(original)
        if self.mirror:
            boxes = boxes[..., [2, 1, 0, 3]] * (-1, 1, -1, 1) + (width, 0, width, 0)
        if self.flip:
            boxes = boxes[..., [0, 3, 2, 1]] * (1, -1, 1, -1) + (0, height, 0, height)
        return boxes


NO_TURN = Turn()


@dataclass(frozen=True)
class Placement:
    """Where an image of size `original` lies on the model's canvas: turned, resized to `inner`, and centred."""

    original: Size
    inner: Size
    canvas: Size
    turn: Turn = NO_TURN

    @classmethod
    def of(cls, original: Size, canvas: Size, stretch: bool = False, turn: Turn = NO_TURN) -> Placement:
        width, height = turn.extent(original)
        scale = min(canvas[0] / width, canvas[1] / height)
        inner = max(1, round(width * scale)), max(1, round(height * scale))
        return cls(original, canvas if stretch else inner, canvas, turn)

    @property
    def corner(self) -> Size:
        return (self.canvas[0] - self.inner[0]) // 2, (self.canvas[1] - self.inner[1]) // 2

    @property
    def region(self) -> tuple[slice, slice]:
        """The rows and columns of the canvas that the image covers."""
        left, top = self.corner
        return slice(top, top + self.inner[1]), slice(left, left + self.inner[0])

    @property
    def _scale(self) -> np.ndarray:
        # From the rounded size, so that boxes move exactly as pixels do.
        return np.array(self.inner * 2) / (self.turn.size(self.original) * 2)

    def to_canvas(self, boxes: np.ndarray) -> np.ndarray:
        return self.turn.boxes(boxes, self.original) * self._scale + self.corner * 2

    def to_original(self, boxes: np.ndarray) -> np.ndarray:
        turned = (boxes - self.corner * 2) / self._scale
        return self.turn.boxes_back(turned, self.original).clip(0, self.original * 2)

    def resize(self, pixels: np.ndarray, bilinear: bool = False) -> np.ndarray:
        """`[H, W, C]` pixels, turned and at the inner size. Averaging areas keeps thin findings when shrinking."""
        pixels = self.turn.pixels(pixels)
        shrinks = self.inner[0] <= pixels.shape[1] and self.inner[1] <= pixels.shape[0]
        method = cv2.INTER_AREA if shrinks and not bilinear else cv2.INTER_LINEAR
        groups = [pixels[..., first : first + 4] for first in range(0, pixels.shape[2], 4)]  # OpenCV's most
        return np.dstack([cv2.resize(group, self.inner, interpolation=method) for group in groups])

    def pad(self, pixels: np.ndarray) -> np.ndarray:
        canvas = np.zeros((self.canvas[1], self.canvas[0], pixels.shape[2]), pixels.dtype)
        canvas[self.region] = pixels
        return canvas

    def restore(self, canvas_map: np.ndarray) -> np.ndarray:
        """A map of the canvas's size, such as a heat map, laid on the original image."""
        return cv2.resize(self.turn.pixels_back(canvas_map[self.region]), self.original)


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union, `[len(first), len(second)]`."""
    low = np.maximum(first[:, None, :2], second[None, :, :2])
    high = np.minimum(first[:, None, 2:], second[None, :, 2:])
    shared = (high - low).clip(0).prod(-1)
    return shared / np.maximum(areas(first)[:, None] + areas(second) - shared, 1e-12)
