"""Training samples from the pixel cache."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from data_tools.dataset.folder import Dataset
from data_tools.pixels.preprocessing import to_unit
from data_tools.tables import CORNERS
from detect.inference.scoring import CachedImages
from detect.models.structures import Targets
from detect.run import Description
from detect.training.augmentation import Augmentation, window
from detect.training.sampling import Draw


def fully_boxed(dataset: Dataset) -> np.ndarray:
    """For each image, whether all its findings have boxes, so that the rest of it is background."""
    drawn = dataset.boxes["class"].groupby(dataset.box_rows).nunique().reindex(dataset.images.index, fill_value=0)
    named = dataset.images["label"].str.count(r"\|") + 1
    return ((dataset.images["status"] == "negative") | (drawn >= named)).to_numpy()


class Samples(torch.utils.data.Dataset):
    def __init__(
        self, source: CachedImages, description: Description, rows: np.ndarray, crop: int, augment: bool = True
    ) -> None:
        dataset, config, task = source.dataset, description.config, description.task
        self.source, self.task, self.crop, self.seed = source, task, crop, config.seed
        self.truth = task.truth(dataset.images).fillna(-1).to_numpy(np.float32)
        self.complete = fully_boxed(dataset)
        classes = dataset.boxes["class"].map({name: number for number, name in enumerate(task.findings)})
        order = np.argsort(dataset.box_rows, kind="stable")
        self.boxes = np.column_stack([dataset.boxes[CORNERS].to_numpy(float), classes.to_numpy(float)])[order]
        self.starts = np.searchsorted(dataset.box_rows[order], np.arange(len(dataset.images) + 1))
        self.most_boxes = max(1, int(np.diff(self.starts)[rows].max()))
        # By whether every finding of the image has a box.
        self.augmentations = [Augmentation(config, gentle=task.has_boxes), Augmentation(config)] if augment else []

    def __getitem__(self, draw: Draw) -> tuple[np.ndarray, ...]:
        row, random = draw.row, np.random.default_rng([self.seed, draw.number, 2])
        pixels, placement, complete = self.source.read(row), self.source.placement(row), self.complete[row]
        boxes = self.boxes[self.starts[row] : self.starts[row + 1]].copy()
        boxes[:, :4] = placement.to_canvas(boxes[:, :4])
        had_boxes = len(boxes) > 0
        if self.crop and (complete or had_boxes):
            pixels, boxes = window(pixels, boxes, placement.region, self.crop, random, draw.focus)
        elif self.crop:  # the finding could be anywhere, so the whole image is shrunk to the window
            size = min(self.crop, pixels.shape[1]), min(self.crop, pixels.shape[0])
            pixels = np.atleast_3d(cv2.resize(pixels, size))
        pixels = np.ascontiguousarray(pixels) if pixels.dtype == np.uint8 else to_unit(pixels)
        if self.augmentations:
            pixels, boxes = self.augmentations[int(complete)](pixels, boxes, int(random.integers(2**31)))

        truth = self.truth[row]
        if had_boxes:  # the label follows the boxes that are still in view
            in_view = [len(boxes) > 0] + [number in boxes[:, 4] for number in range(len(self.task.classes))]
            truth = np.where(in_view, 1, 0 if complete else -np.abs(truth)).astype(np.float32)
        padded = np.zeros((self.most_boxes, 5), np.float32)
        padded[: len(boxes)] = boxes
        valid = np.arange(self.most_boxes) < len(boxes)
        return pixels, padded[:, :4], padded[:, 4].astype(np.int64), valid, np.array(complete), truth


def collate(samples: Sequence[tuple[np.ndarray, ...]]) -> tuple[Tensor, Targets]:
    pixels, *targets = (torch.from_numpy(np.stack(column)) for column in zip(*samples, strict=True))
    return pixels, Targets(*targets)
