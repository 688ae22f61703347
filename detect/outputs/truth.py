"""A dataset's true boxes, found by the path of an image that is being predicted."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from data_tools.dataset.folder import Dataset
from data_tools.pixels.drawing import Box, boxes_of
from data_tools.status import Status
from detect.inference.inputs import Item


@dataclass(frozen=True)
class Truth:
    """What the dataset says of one image."""

    status: Status = Status.UNKNOWN
    label: str = ""
    split: str = ""
    patient_status: Status = Status.UNKNOWN
    boxes: list[Box] = field(default_factory=list)


class TrueBoxes:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._rows = {key: row for row, key in enumerate(zip(dataset.files, dataset.images["frame"], strict=True))}
        self._patients = dataset.patients.set_index("group")["status"]

    def of(self, item: Item) -> Truth:
        dataset = self._dataset
        file = Path(os.path.relpath(Path(item.path).resolve(), dataset.root)).as_posix()
        row = self._rows.get((file, -1 if item.frame.index is None else item.frame.index))
        if row is None:
            return Truth()
        image = dataset.images.iloc[row]
        boxes = boxes_of(dataset.boxes[dataset.box_rows == row])
        return Truth(
            Status(image["status"]), image["label"], image["split"], Status(self._patients[image["group"]]), boxes
        )
