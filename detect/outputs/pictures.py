"""The pictures of `predict`. They go to disk as they come."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np

from data_tools.parallel import cores
from detect.inference.result import Result
from detect.outputs.truth import TrueBoxes

PICTURE_FILES = ("overlays/**/*.png",)


class Pictures:
    def __init__(self, folder: Path, overlays: str, truth: TrueBoxes | None) -> None:
        self.folder = folder
        self.overlays = overlays
        self.truth = truth

    def add(self, results: Sequence[Result]) -> list[str]:
        """The path of each result's overlay in the folder; empty where it gets none."""
        if self.overlays == "none":
            return [""] * len(results)
        with ThreadPoolExecutor(cores()) as pool:
            return list(pool.map(self._draw, results))

    def _draw(self, result: Result) -> str:
        if self.overlays == "positive" and not result.flagged:
            return ""
        # The whole ID, extension included, so that a.jpg and a.png do not share a picture.
        name = f"overlays/{result.image_id}.png"
        picture = np.asarray(result.overlay(self.truth.of(result.item).boxes if self.truth else ()))
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_bytes(cv2.imencode(".png", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1].data)
        return name
