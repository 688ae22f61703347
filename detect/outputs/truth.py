"""A dataset's truth about an image that is being predicted, found by its pixels wherever the file now lies."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from data_tools.console import say
from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError, some
from data_tools.pixels.drawing import Box, boxes_of
from data_tools.pixels.fingerprint import pixel_hash
from data_tools.status import Status
from detect.inference.stream import Item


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
        self._rows = dataset.images.groupby("pixel_hash").indices
        self._boxes = dataset.boxes.groupby(dataset.box_rows).indices
        self._patients = dataset.patients.set_index("group")["status"]
        self._found: dict[str, int | None] = {}

    def of(self, item: Item) -> Truth:
        if item.image_id not in self._found:
            self._found[item.image_id] = self._row(item)
        if (row := self._found[item.image_id]) is None:
            return Truth()
        image = self._dataset.images.iloc[row]
        return Truth(
            status=Status(image["status"]),
            label=image["label"],
            split=image["split"],
            patient_status=Status(self._patients[image["group"]]),
            boxes=boxes_of(self._dataset.boxes.iloc[self._boxes.get(row, [])]),
        )

    def _row(self, item: Item) -> int | None:
        """Of identical images, that of the same name. A blank image is known by its name alone."""
        pixels = pixel_hash(item.frame)
        rows = self._rows.get(pixels, np.empty(0, int))
        path = "/" + replace(item.entry, file=Path(item.path).as_posix()).image_id
        ids = self._dataset.images["image_id"].iloc[rows]
        named = [row for row, image_id in ids.items() if path.endswith(f"/{image_id}")]
        return next(iter(named or (rows.tolist() if pixels else [])), None)

    def check(self) -> None:
        """Once all were looked up: an image without true boxes must not be taken for a negative one."""
        unknown = [image_id for image_id, row in self._found.items() if row is None]
        if unknown and len(unknown) == len(self._found):
            raise UserError(
                f"--truth {self._dataset.path}: none of the images ({some(unknown, 3)}) has the pixels of one of its "
                "own. Give the files that it was prepared from, or exact copies, or leave out --truth."
            )
        if unknown:
            say(f"{len(unknown):,} images are not in {self._dataset.path}, and show no truth: {some(unknown, 3)}.")
