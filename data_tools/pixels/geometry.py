"""Resizing with its exact inverse. Boxes are `[N, 4]` arrays of x1, y1, x2, y2; sizes are (width, height)."""

from dataclasses import dataclass

import cv2
import numpy as np

Size = tuple[int, int]


@dataclass(frozen=True)
class Placement:
    """Where an image of size `original` lies on the model's canvas: resized to `inner`, and centred."""

    original: Size
    inner: Size
    canvas: Size

    @classmethod
    def of(cls, original: Size, canvas: Size, stretch: bool = False) -> "Placement":
        scale = min(canvas[0] / original[0], canvas[1] / original[1])
        inner = max(1, round(original[0] * scale)), max(1, round(original[1] * scale))
        return cls(original, canvas if stretch else inner, canvas)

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
        return np.array(self.inner * 2) / (self.original * 2)

    def to_canvas(self, boxes: np.ndarray) -> np.ndarray:
        return boxes * self._scale + self.corner * 2

    def to_original(self, boxes: np.ndarray) -> np.ndarray:
        return ((boxes - self.corner * 2) / self._scale).clip(0, self.original * 2)

    def resize(self, pixels: np.ndarray, bilinear: bool = False) -> np.ndarray:
        """`[H, W, C]` pixels at the inner size. Averaging areas keeps thin findings when shrinking."""
        shrinks = self.inner[0] <= self.original[0] and self.inner[1] <= self.original[1]
        method = cv2.INTER_AREA if shrinks and not bilinear else cv2.INTER_LINEAR
        groups = [pixels[..., first : first + 4] for first in range(0, pixels.shape[2], 4)]
        return np.dstack([cv2.resize(group, self.inner, interpolation=method) for group in groups])

    def pad(self, pixels: np.ndarray) -> np.ndarray:
        canvas = np.zeros((self.canvas[1], self.canvas[0], pixels.shape[2]), pixels.dtype)
        canvas[self.region] = pixels
        return canvas


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union, `[len(first), len(second)]`."""
    low = np.maximum(first[:, None, :2], second[None, :, :2])
    high = np.minimum(first[:, None, 2:], second[None, :, 2:])
    shared = (high - low).clip(0).prod(-1)
    return shared / np.maximum(areas(first)[:, None] + areas(second) - shared, 1e-12)
