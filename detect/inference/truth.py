"""A dataset's true boxes, found by the path of an image that is being predicted."""

from pathlib import Path

from data_tools.dataset import Dataset
from detect.inference.inputs import Item
from detect.inference.overlays import Box, boxes_of


class TrueBoxes:
    def __init__(self, dataset: Dataset) -> None:
        self._boxes: dict[tuple[Path, int], list[Box]] = {}
        for row, box in zip(dataset.box_rows, boxes_of(dataset.boxes), strict=True):
            key = (dataset.root / dataset.files.iloc[row]).resolve(), int(dataset.images["frame"].iloc[row])
            self._boxes.setdefault(key, []).append(box)

    def of(self, item: Item) -> list[Box]:
        return self._boxes.get((Path(item.path).resolve(), -1 if item.frame.index is None else item.frame.index), [])
