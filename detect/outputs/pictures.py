"""The pictures of `predict`: overlays, and clean pixels for the viewer. They go to disk as they come."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from data_tools.parallel import cores
from data_tools.pixels.drawing import HEAT, Box, View, heat_opacity, shrink, windows_of
from data_tools.pixels.encoding import jpeg_bytes, png_bytes
from data_tools.pixels.geometry import Placement
from detect.inference.result import Result
from detect.outputs.truth import TrueBoxes, Truth

PICTURE_FILES = ("overlays/**/*.png", "viewer/[0-9]*/[0-9]*-[0-9]*.jpg", "viewer/[0-9]*/[0-9]*-heat.png")
_QUALITY = 95  # of JPEG: on average within a grey level of a PNG, in under half of its time and space
_MOST_SIDE = 8192  # some browsers show no larger picture
_HEAT_SIDE = 64  # a heat map is smooth, and the browser enlarges it
_IMAGES_A_FOLDER = 1000  # file managers and network disks are slow on huge folders


@dataclass(frozen=True, slots=True)
class Drawn:
    """Window `n` of an image is STEM-n.jpg, and its heat map STEM-heat.png."""

    stem: str
    heat: bool
    view: View = View()


class Pictures:
    def __init__(self, folder: Path, overlays: str, truth: TrueBoxes | None) -> None:
        self.folder = folder
        self.overlays = overlays
        self.truth = truth
        self.drawn: dict[str, Drawn] = {}  # by image_id
        self.truths: dict[str, Truth] = {}

    def add(self, results: Sequence[Result]) -> list[str]:
        """The path of each result's overlay in the folder; empty where it gets none."""
        if self.truth:
            self.truths |= {result.image_id: self.truth.of(result.item) for result in results}
        if self.overlays == "none":
            return [""] * len(results)
        for result in results:
            if self.overlays == "all" or result.flagged:
                number = len(self.drawn)
                stem = f"viewer/{number // _IMAGES_A_FOLDER}/{number}"
                self.drawn[result.image_id] = Drawn(stem, heat=result.heat is not None, view=View.of(result.item.frame))
        with ThreadPoolExecutor(cores()) as pool:
            return list(pool.map(self._draw, results))

    def _draw(self, result: Result) -> str:
        drawn = self.drawn.get(result.image_id)
        if drawn is None:
            return ""
        windows = windows_of(result.preprocessing, result.item.frame)
        for number, window in enumerate(windows):
            self._save(f"{drawn.stem}-{number}.jpg", jpeg_bytes(shrink(window, _MOST_SIDE), _QUALITY))
        if result.heat is not None:
            self._save(f"{drawn.stem}-heat.png", png_bytes(_tint(result.heat, result.placement)))
        # The whole ID, extension included, so that a.jpg and a.png do not share a picture.
        name = f"overlays/{result.image_id}.png"
        true_boxes = self.truths[result.image_id].boxes if self.truth else []
        self._save(name, png_bytes(_overlay(result, windows[0], true_boxes)))
        return name

    def _save(self, name: str, content: bytes) -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)


def _overlay(result: Result, picture: np.ndarray, true_boxes: Sequence[Box]) -> np.ndarray:
    if result.heat is not None or result.boxes or true_boxes:
        return np.asarray(result.drawn_on(picture, true_boxes))
    return picture  # a grey one stays grey, which takes a third of the time and space


def _tint(heat: np.ndarray, placement: Placement) -> np.ndarray:
    """RGBA, to be stretched over the image."""
    small = replace(placement, original=(_HEAT_SIDE, _HEAT_SIDE))
    alpha = heat_opacity(heat, small)
    return np.dstack([np.full((*alpha.shape, 3), HEAT, np.uint8), alpha])
