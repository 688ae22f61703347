"""Training samples from the pixel cache."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from data_tools.dataset.folder import Dataset
from data_tools.pixels.geometry import Placement, areas
from data_tools.pixels.preprocessing import to_unit
from data_tools.status import Status, has_finding, is_negative
from data_tools.tables import CORNERS
from data_tools.task import ANY, Task
from detect.inference.scoring import CachedImages
from detect.models.network import Targets
from detect.run import Description
from detect.training.augmentation import Augmentation, Boxes, View, shrink, trim, window
from detect.training.bags import Guess
from detect.training.sampling import Draw, Stream

_UNKNOWN = -1  # in a sample's truth
_OTHER_CLASS = -1  # of an ignored region whose class is none of the run's
_MARGIN = 0.2  # of a window's side


def fully_boxed(dataset: Dataset) -> np.ndarray:
    """For each image, whether all its findings have boxes, so that the rest of it is background."""
    drawn = dataset.boxes["class"].groupby(dataset.box_rows).nunique().reindex(dataset.images.index, fill_value=0)
    named = dataset.images["label"].str.count(r"\|") + 1
    return (is_negative(dataset.images["status"]) | (drawn >= named)).to_numpy()


@dataclass(frozen=True)
class Sample:
    """One image, and the fields of `Targets` for it."""

    pixels: np.ndarray
    boxes: np.ndarray
    classes: np.ndarray
    valid: np.ndarray
    drawn: np.ndarray
    complete: np.ndarray
    truth: np.ndarray
    hints: np.ndarray
    ignored: np.ndarray


@dataclass(frozen=True)
class _Label:
    """What is known, or guessed, of a whole image."""

    boxes: Boxes  # on the canvas
    truth: np.ndarray
    complete: bool


class _BoxesByRow:
    """A table of boxes, sorted so that one image's are a slice of it."""

    def __init__(self, table: pd.DataFrame, images: pd.DataFrame, task: Task) -> None:
        rows = pd.Index(images["image_id"]).get_indexer(table["image_id"])
        order = np.argsort(rows, kind="stable")
        classes = pd.Index(task.findings).get_indexer(table["class"])
        self._boxes = Boxes(table[CORNERS].to_numpy(float), classes)[order]
        self._starts = np.searchsorted(rows[order], np.arange(len(images) + 1))

    def counts(self, rows: np.ndarray) -> np.ndarray:
        return np.diff(self._starts)[rows]

    def on_canvas(self, row: int, placement: Placement) -> Boxes:
        boxes = self._boxes[self._starts[row] : self._starts[row + 1]]
        return Boxes(placement.to_canvas(boxes.corners), boxes.classes) if len(boxes) else boxes


class Samples(torch.utils.data.Dataset):
    """Every sample of `rows` has the same shapes."""

    def __init__(
        self, source: CachedImages, description: Description, rows: np.ndarray, crop: int, augment: bool = True
    ) -> None:
        dataset = source.dataset
        task = description.task
        self.source = source
        self.task = task
        self.crop = crop
        self.seed = description.config.seed
        self.truth = task.truth(dataset.images).fillna(_UNKNOWN).to_numpy(np.float32)
        self.complete = fully_boxed(dataset)
        learnt = dataset.boxes["class"].isin(task.findings)
        self.boxes = _BoxesByRow(dataset.boxes[learnt], dataset.images, task)
        self.ignored = _BoxesByRow(pd.concat([dataset.ignored, dataset.boxes[~learnt]]), dataset.images, task)
        counts = self.boxes.counts(rows)
        most_classes = 1 + dataset.images["label"].iloc[rows].drop_duplicates().str.count(r"\|").max()
        self.most_boxes = int(max(counts.max(), most_classes))  # a guess has a box for each class
        self.most_ignored = int(self.ignored.counts(rows).max())
        self.patient_truth = _truth_of_an_ill_image(dataset.patients, task)
        self.hints = _shared_out(task.patient_class_truth(dataset.patients)).fillna(_UNKNOWN).to_numpy(np.float32)
        self.patient_of = pd.Index(dataset.patients["group"]).get_indexer(dataset.images["group"])
        self.is_positive = has_finding(dataset.images["status"]).to_numpy()
        healthy = pd.DataFrame({"status": [Status.NEGATIVE], "label": [task.negative]})
        self.negative_truth = task.truth(healthy).to_numpy(np.float32)[0]
        self.augment = augment
        turns = description.plan.quarter_turns and 0 < crop <= min(description.plan.size)
        self.full_augmentation = Augmentation(description.config, quarter_turns=turns)
        self.gentle_augmentation = Augmentation(description.config, gentle=task.has_boxes)

    def __getitem__(self, draw: Draw) -> Sample:
        random = np.random.default_rng([self.seed, draw.number, Stream.AUGMENTATION])
        placement = self.source.placement(draw.row)
        label = self._guessed(draw.guess) if draw.guess else self._known(draw.row, placement)
        complete = label.complete
        box_is_guessed = bool(draw.guess and draw.guess.boxes)
        ignored = self.ignored.on_canvas(draw.row, placement)
        if len(ignored):
            ignored = ignored[areas(ignored.corners) > 0]
        view = View(self.source.read(draw.row), label.boxes, ignored)
        margin = 0
        if self.crop and (complete or len(view.boxes)):
            margin = round(_MARGIN * self.crop) if self.augment else 0
            view = window(view, self.crop, random, draw.focus, margin)
        elif self.crop:
            view = shrink(view, self.crop)
        pixels = np.ascontiguousarray(view.pixels) if view.pixels.dtype == np.uint8 else to_unit(view.pixels)
        view = replace(view, pixels=pixels)
        if self.augment:
            augmentation = self.full_augmentation if complete or box_is_guessed else self.gentle_augmentation
            view = augmentation(view, seed=int(random.integers(2**31)))
        if margin:
            view = trim(view, margin)
        truth = self._truth(label, view)
        hints = self.hints[self.patient_of[draw.row]]
        shows_finding = self.task.has_any and truth[self.task.targets.index(ANY)] == 1
        return Sample(
            pixels=view.pixels,
            boxes=_padded(view.boxes.corners, self.most_boxes, np.float32),
            classes=_padded(view.boxes.classes, self.most_boxes, np.int64),
            valid=np.arange(self.most_boxes) < len(view.boxes),
            drawn=np.array(not box_is_guessed),
            complete=np.array(complete),
            truth=truth,
            hints=hints if shows_finding else np.full_like(hints, _UNKNOWN),
            ignored=_padded(view.ignored.corners, self.most_ignored, np.float32),
        )

    def _known(self, row: int, placement: Placement) -> _Label:
        return _Label(self.boxes.on_canvas(row, placement), self.truth[row], self.complete[row])

    def _guessed(self, guess: Guess) -> _Label:
        if not guess.positive:
            return _Label(Boxes.none(), self.negative_truth, complete=True)
        row = guess.row
        truth = self.truth[row] if self.is_positive[row] else self.patient_truth[self.patient_of[row]]
        if not guess.boxes:
            return _Label(Boxes.none(), truth, complete=False)
        boxes = Boxes(np.array([box.corners for box in guess.boxes]), np.array([box.kind for box in guess.boxes]))
        return _Label(boxes, truth, complete=False)  # the finding may reach far beyond a guessed box

    def _truth(self, label: _Label, view: View) -> np.ndarray:
        """The label follows the boxes that are still in view. An ignored region in view makes a "no" unknown."""
        truth = label.truth
        if len(label.boxes):
            out_of_view = 0 if label.complete else np.where(truth == 0, 0, _UNKNOWN)
            truth = np.where(self._shown(view.boxes), 1, out_of_view)
        if len(view.ignored):
            truth = np.where(self._shown(view.ignored) & (truth == 0), _UNKNOWN, truth)
        return truth.astype(np.float32)

    def _shown(self, boxes: Boxes) -> np.ndarray:
        """For each target, whether one of the boxes is of it."""
        names = {self.task.findings[kind] for kind in boxes.classes.tolist() if kind != _OTHER_CLASS}
        return np.array([len(boxes) > 0 if target == ANY else target in names for target in self.task.targets])


def _truth_of_an_ill_image(patients: pd.DataFrame, task: Task) -> np.ndarray:
    """For each patient."""
    truth = task.truth(patients)
    classes = [name for name in task.classes if name in task.findings]
    truth[classes] = _shared_out(truth[classes])
    return truth.fillna(_UNKNOWN).to_numpy(np.float32)


def _shared_out(truth: pd.DataFrame) -> pd.DataFrame:
    """A finding of a patient with several classes is as likely to be of one of them as of another."""
    return truth.div(truth.sum(axis=1).clip(lower=1), axis=0)


def _padded(values: np.ndarray, length: int, dtype: type) -> np.ndarray:
    padded: np.ndarray = np.zeros((length, *values.shape[1:]), dtype)
    padded[: len(values)] = values
    return padded


def collate(samples: Sequence[Sample]) -> tuple[Tensor, Targets]:
    def stacked(name: str) -> Tensor:
        return torch.from_numpy(np.stack([getattr(sample, name) for sample in samples]))

    return stacked("pixels"), Targets(*map(stacked, Targets._fields))
