"""Predictions as the two tables of docs/prediction.md."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from data_tools.tables import write_table
from data_tools.task import Task, column

Columns = dict[str, np.ndarray]
LEVELS = ["image", "patient"]
MODELS = ["detector", "classifier", "fused"]
TITLES = {"detector": "detector", "classifier": "classifier", "fused": "fused model"}  # in sentences
SCORE_COLUMN = re.compile(rf"({'|'.join(MODELS)})_score(:.+)?|classifier_hint:.+", re.DOTALL)


@dataclass(frozen=True)
class Pooling:
    """The mean of a patient's highest scores."""

    words: str
    fewest: int = 1
    share: float = 0  # of their images

    def __call__(self, scores: np.ndarray, patient: np.ndarray) -> np.ndarray:
        by_patient = pd.Series(scores).groupby(patient)
        if self.fewest == 1 and not self.share:
            return by_patient.max().to_numpy()
        wanted = np.maximum(self.fewest, np.ceil(self.share * np.bincount(patient)))
        counts = by_patient.rank(method="first", ascending=False) <= wanted[patient]
        return pd.Series(scores).where(counts).groupby(patient).mean().to_numpy()


HIGHEST = "highest"
POOLINGS = {
    HIGHEST: Pooling("the highest"),
    "top-3": Pooling("the mean of the three highest", fewest=3),
    "top-tenth": Pooling("the mean of the highest tenth", share=0.1),
    "mean": Pooling("the mean", share=1),
}


@dataclass(frozen=True)
class Predictions:
    images: pd.DataFrame
    boxes: pd.DataFrame | None  # None where only image scores were given

    @classmethod
    def join(cls, parts: Sequence[Predictions]) -> Predictions:
        parts = [part for part in parts if len(part.images)] or parts[:1]
        boxes = [part.boxes for part in parts if part.boxes is not None]
        images = pd.concat([part.images for part in parts], ignore_index=True)
        return cls(images, pd.concat(boxes, ignore_index=True) if boxes else None)

    def scores(self) -> Columns:
        return {name: self.images[name].to_numpy(float) for name in self.images if SCORE_COLUMN.fullmatch(name)}

    @property
    def models(self) -> list[str]:
        return [model for model in MODELS if any(name.startswith(f"{model}_score") for name in self.images)]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        write_table(folder / "images.csv", self.images)
        if self.boxes is not None:
            write_table(folder / "boxes.csv", self.boxes)


def pool_by_patient(
    scores: Mapping[str, np.ndarray],
    patient: np.ndarray,
    task: Task | None = None,
    poolings: Mapping[str, str] | None = None,
) -> Columns:
    """A patient's score is the highest of their images', unless `poolings` names another way for its model.

    For the `task`'s class of health, the lowest count in place of the highest. Patients are numbered from 0.
    """
    of_health = {column(model, "score", task.negative) for model in MODELS} if task and task.negative else set()
    pooled = {}
    for name, values in scores.items():
        sign = -1 if name in of_health else 1
        pooling = POOLINGS[(poolings or {}).get(name.partition("_")[0], HIGHEST)]
        pooled[name] = sign * pooling(sign * np.asarray(values, float), patient)
    return pooled
