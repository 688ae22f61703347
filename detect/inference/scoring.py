"""From a network's outputs to scores and boxes in original pixels: one path for training, compare and predict."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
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

LOWEST_SCORE = 0.02  # weaker boxes are dropped, except each class's best, which is the image's score

Outputs = dict[str, list[np.ndarray]]  # for each model, the arrays of detect/models/structures.py


class Engine(Protocol):
    """Runs a run's networks on `[B, H, W, C]` pixels as the cache holds them."""

    def batch_size(self, canvas: tuple[int, int]) -> int: ...

    def __call__(self, pixels: np.ndarray) -> Outputs: ...


@dataclass(frozen=True)
class Scored:
    """A batch's results."""

    scores: dict[str, np.ndarray]  # the `_score` columns
    rows: list[np.ndarray]  # for each image `[N, 6]`: the corners, the score and the class number; best first
    heat: np.ndarray | None  # `[B, h, w]`, from the classifier

    def boxes(self, number: int, task: Task, threshold: float) -> list[Box]:
        """Those of one image that reach the threshold."""
        rows = self.rows[number].tolist()
        return [Box(task.findings[int(kind)], *box) for *box, kind in rows if box[4] >= threshold]


def interpret(outputs: Outputs, placements: Sequence[Placement], task: Task) -> Scored:
    scores, found = {}, []
    if "detector" in outputs:
        best = np.zeros((len(placements), len(task.findings)))
        for number, (boxes, values, classes) in enumerate(zip(*outputs["detector"], strict=True)):
            corners = placements[number].to_original(boxes).round(2)
            # A box on the padding around the image is on nothing.
            real = (values > 0) & (corners[:, 2:] > corners[:, :2]).all(1)
            rows = np.column_stack([corners, values.astype(float).round(9), classes])[real]
            np.maximum.at(best[number], classes[real], rows[:, 4])
            found.append(rows[rows[:, 4] >= np.minimum(LOWEST_SCORE, best[number, classes[real]])])
        for target in task.targets:
            scores[column("detector", "score", target)] = (
                best.max(1) if target == ANY else best[:, task.findings.index(target)]
            )
    if "classifier" in outputs:
        for target, values in zip(task.targets, outputs["classifier"][0].T, strict=True):
            scores[column("classifier", "score", target)] = values.astype(float).round(12)
    return Scored(scores, found, outputs["classifier"][1] if "classifier" in outputs else None)


def box_table(ids: Sequence[str], boxes: Sequence[np.ndarray], task: Task) -> pd.DataFrame:
    rows = np.concatenate([np.empty((0, 6)), *boxes])
    table = pd.DataFrame(rows[:, :5], columns=[*CORNERS, "score"])
    table.insert(0, "class", np.array(task.findings, object)[rows[:, 5].astype(int)])
    table.insert(0, "image_id", np.array(ids[: len(boxes)], object).repeat([len(part) for part in boxes]))
    return table


class CachedImages:
    """Rows of a dataset as a model's input, with their neighbouring slices if it takes them."""

    def __init__(self, dataset: Dataset, preprocessing: Preprocessing, slices: int, rows: np.ndarray) -> None:
        self.dataset, self.preprocessing = dataset, preprocessing
        self._context = dataset.neighbours if slices == 3 else np.arange(len(dataset.images))[:, None]
        self._cache = open_cache(dataset, preprocessing, self._context[rows].ravel())
        self._turns = dataset.images["turn"].to_numpy()
        self._sizes = dataset.images[["width", "height"]].to_numpy()

    def read(self, row: int) -> np.ndarray:
        return self._cache.read(self._context[row])

    def placement(self, row: int) -> Placement:
        return self.preprocessing.placement(tuple(self._sizes[row].tolist()), self._turns[row])


def score_rows(
    engine: Engine, source: CachedImages, rows: np.ndarray, task: Task | None = None, label: str = ""
) -> Predictions:
    """Raw scores and boxes. `task` is the run's, where the dataset is another's; a `label` shows a progress bar."""
    task, size = task or source.dataset.task, engine.batch_size(source.preprocessing.canvas)
    starts: Iterable[int] = range(0, len(rows), size)
    batches = []
    for start in track(starts, label, -(-len(rows) // size)) if label else starts:
        batch = rows[start : start + size].tolist()
        outputs = engine(np.stack([source.read(row) for row in batch]))
        batches.append(interpret(outputs, [source.placement(row) for row in batch], task))
    ids = source.dataset.images["image_id"].iloc[rows].tolist()
    scores = (
        {name: np.concatenate([batch.scores[name] for batch in batches]) for name in batches[0].scores}
        if batches
        else {}
    )
    boxes = [part for batch in batches for part in batch.rows]
    return Predictions(pd.DataFrame({"image_id": ids, **scores}), box_table(ids, boxes, task))
