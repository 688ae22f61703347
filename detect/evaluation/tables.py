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
SCORE_COLUMN = re.compile(rf"({'|'.join(MODELS)})_score(:.+)?", re.DOTALL)


@dataclass(frozen=True)
class Predictions:
    images: pd.DataFrame
    boxes: pd.DataFrame | None  # None where only image scores were given

    @classmethod
    def join(cls, parts: Sequence["Predictions"]) -> "Predictions":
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


def pool_by_patient(scores: Mapping[str, np.ndarray], patient: np.ndarray, task: Task | None = None) -> Columns:
    """A patient's score is the highest of their images'; for the `task`'s class of health, the lowest.

    Patients are numbered from 0.
    """
    of_health = {column(model, "score", task.negative) for model in MODELS} if task and task.negative else set()
    by_patient = pd.DataFrame(dict(scores)).groupby(patient)
    return {name: by_patient[name].agg("min" if name in of_health else "max").to_numpy() for name in scores}
