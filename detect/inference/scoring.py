"""From a network's outputs to scores and boxes in original pixels: one path for training, compare and predict."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Protocol

import numpy as np
import pandas as pd

from data_tools.console import track
from data_tools.dataset.cache import open_cache
from data_tools.dataset.folder import Dataset
from data_tools.pixels.drawing import Box
from data_tools.pixels.geometry import Placement
from data_tools.pixels.preprocessing import Preprocessing
from data_tools.tables import CORNERS
from data_tools.task import ANY, Task, column
from detect.evaluation.tables import Predictions
from detect.inference.rescoring import joined, of_image, rescored
from detect.models.outputs import Detections, Outputs
from detect.run import Description

LOWEST_SCORE = 0.02  # weaker boxes are dropped, except each class's best, which is the image's score
_CORNER_DECIMALS = 2
_RESCORED_AT_ONCE = 256


class Engine(Protocol):
    """Runs a run's networks on `[B, H, W, C]` pixels as the cache holds them."""

    shares_cores: bool  # whether other work may go on meanwhile. Torch's threads on a CPU would all wait for one

    def batch_size(self, canvas: tuple[int, int]) -> int: ...

    def __call__(self, pixels: np.ndarray) -> Outputs: ...


@dataclass(frozen=True)
class Found:
    """One image's boxes, best first."""

    corners: np.ndarray  # `[N, 4]`, in original pixels
    scores: np.ndarray
    classes: np.ndarray  # places in Task.findings

    def where(self, kept: np.ndarray) -> Found:
        return Found(self.corners[kept], self.scores[kept], self.classes[kept])


@dataclass(frozen=True)
class Scored:
    """A batch's results."""

    scores: dict[str, np.ndarray]  # the `_score` and `_hint` columns
    found: list[Found]  # for each image, from the detector
    heat: np.ndarray | None  # `[B, h, w]`, from the classifier

    def boxes(self, number: int, task: Task, threshold: float) -> list[Box]:
        """Those of one image that reach the threshold."""
        found = self.found[number]
        rows = zip(found.classes.tolist(), found.corners.tolist(), found.scores.tolist(), strict=True)
        return [
            Box(task.findings[kind], x1, y1, x2, y2, score)
            for kind, (x1, y1, x2, y2), score in rows
            if score >= threshold
        ]


def interpret(outputs: Outputs, placements: Sequence[Placement], task: Task) -> Scored:
    """Scores are never rounded, which would tie them."""
    scores: dict[str, np.ndarray] = {}
    found: list[Found] = []
    heat = None
    for model, output in outputs.items():
        names = [column(model, "score", target) for target in task.targets]
        if isinstance(output, Detections):
            found, values = _from_boxes(output, placements, task)
        else:
            heat = output.heat
            values = list(output.scores.T)
            names += [column(model, "hint", name) for name in task.patient_classes]
        scores |= dict(zip(names, values, strict=True))
    return Scored(scores, found, heat)


def _from_boxes(
    output: Detections[np.ndarray], placements: Sequence[Placement], task: Task
) -> tuple[list[Found], list[np.ndarray]]:
    """Each image's boxes, and for each target the highest box score of each image."""
    best = np.zeros((len(placements), len(task.findings)))
    kept = []
    for number, placement in enumerate(placements):
        corners = placement.to_original(output.boxes[number]).round(_CORNER_DECIMALS)
        found = Found(corners, output.scores[number].astype(float), output.classes[number])
        has_area = (corners[:, 2:] > corners[:, :2]).all(1)  # a box on the padding around the image has none
        found = found.where(has_area & (found.scores > 0))
        np.maximum.at(best[number], found.classes, found.scores)
        kept.append(found.where(found.scores >= np.minimum(LOWEST_SCORE, best[number, found.classes])))
    return kept, [best.max(1) if target == ANY else best[:, task.findings.index(target)] for target in task.targets]


def box_table(ids: Sequence[str], found: Sequence[Found], task: Task) -> pd.DataFrame:
    """`found` is empty where there is no detector."""
    table = pd.DataFrame(np.concatenate([np.empty((0, 4)), *(part.corners for part in found)]), columns=CORNERS)
    classes = np.concatenate([np.empty(0, int), *(part.classes for part in found)])
    table.insert(0, "class", np.array(task.findings, object)[classes])
    table.insert(0, "image_id", np.array(ids[: len(found)], object).repeat([len(part.scores) for part in found]))
    return table.assign(score=np.concatenate([np.empty(0), *(part.scores for part in found)]))


class CachedImages:
    """Rows of a dataset as a model's input, with their neighbouring slices if it takes them."""

    def __init__(self, dataset: Dataset, preprocessing: Preprocessing, slices: int, rows: np.ndarray) -> None:
        self.dataset = dataset
        self.preprocessing = preprocessing
        self._context = dataset.neighbours if slices == 3 else np.arange(len(dataset.images))[:, None]
        self._cache = open_cache(dataset, preprocessing, self._context[rows].ravel())
        self._turns = dataset.images["turn"].to_numpy()
        self._sizes = dataset.images[["width", "height"]].to_numpy()

    def read(self, row: int) -> np.ndarray:
        return self._cache.read(self._context[row])

    def placement(self, row: int) -> Placement:
        return self.preprocessing.placement(tuple(self._sizes[row].tolist()), self._turns[row])


def score_rows(engine: Engine, source: CachedImages, rows: np.ndarray, task: Task) -> Predictions:
    """Raw scores and boxes, of each image by itself."""
    return _predictions(_outputs(engine, source, rows), source, rows, task)


def needed_rows(dataset: Dataset, description: Description, rows: np.ndarray) -> np.ndarray:
    """Those that go through the networks when `rows` are predicted."""
    return np.unique(dataset.neighbours[rows]) if description.plan.rescore else rows


def predict_rows(
    engine: Engine, dataset: Dataset, description: Description, rows: np.ndarray, label: str = ""
) -> Predictions:
    """Raw scores and boxes as `predict` gives them. The dataset may be another run's. A `label` shows progress."""
    plan = description.plan
    needed = needed_rows(dataset, description, rows)
    source = CachedImages(dataset, description.preprocessing, plan.slices, needed)
    outputs = _outputs(engine, source, needed, label)
    if plan.rescore and len(rows):
        whole = joined(list(outputs))

        def in_context(row: int) -> Outputs:
            places = np.searchsorted(needed, dataset.neighbours[row]).tolist()
            held = {place: of_image(whole, place) for place in places}
            return rescored([held[place] for place in places], plan.exclusive_boxes)

        outputs = (joined([in_context(row) for row in batch]) for batch in _batches(rows, _RESCORED_AT_ONCE))
    found = _predictions(outputs, source, rows, description.task)
    if not description.class_places.log_ratios:
        return found
    adjusted = description.class_places.adjust(found.scores(), dataset.places[rows])
    return Predictions(found.images.assign(**adjusted), found.boxes)


def _batches(rows: np.ndarray, size: int) -> list[list[int]]:
    return [rows[start : start + size].tolist() for start in range(0, len(rows), size)]


def _outputs(engine: Engine, source: CachedImages, rows: np.ndarray, label: str = "") -> Iterator[Outputs]:
    batches = _batches(rows, engine.batch_size(source.preprocessing.canvas))
    for batch in track(batches, label, len(batches)) if label else batches:
        yield engine(np.stack([source.read(row) for row in batch]))


def _predictions(outputs: Iterator[Outputs], source: CachedImages, rows: np.ndarray, task: Task) -> Predictions:
    placements = map(source.placement, rows.tolist())
    batches = []
    for batch in outputs:
        count = len(next(iter(batch.values())).scores)
        batches.append(interpret(batch, list(islice(placements, count)), task))
    ids = source.dataset.images["image_id"].iloc[rows].tolist()
    names = batches[0].scores if batches else {}
    scores = {name: np.concatenate([batch.scores[name] for batch in batches]) for name in names}
    found = [part for batch in batches for part in batch.found]
    return Predictions(pd.DataFrame({"image_id": ids, **scores}), box_table(ids, found, task))
