"""The RUN folder. Nothing in it is a pickle, and nothing names a patient."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from pydantic import ValidationError

from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError
from data_tools.files import read_text, write_json, write_text
from data_tools.pixels.preprocessing import Preprocessing
from data_tools.results import read_description
from data_tools.settings import Settings
from data_tools.task import Task
from detect.config import SMALL_NETWORKS, Config, ModelName, Plan
from detect.evaluation.operating import Evidence, OperatingPoints

FORMAT = 1


class Description(Settings):
    """run.json: all that is needed to rebuild the models and to feed them."""

    format: int = FORMAT
    task: Task
    preprocessing: Preprocessing
    config: Config
    plan: Plan
    models: list[ModelName]
    mean: list[float]
    std: list[float]
    dataset: list[str]  # where it was, relative to the run and absolute
    fingerprint: str
    saw: dict[str, int]  # training images by status
    versions: dict[str, str]
    operating: OperatingPoints | None = None  # stored last: a run without it is unfinished

    @property
    def channels(self) -> int:
        return self.preprocessing.channels * self.plan.slices

    @property
    def pretrained(self) -> bool:
        return self.config.weights != "none" and self.plan.backbone not in SMALL_NETWORKS

    def members(self, model: str) -> list[str]:
        """The names under which a model's weights are stored: one, or one for each fold."""
        folds = self.config.folds
        return [f"{model}-fold{number + 1}" for number in range(folds)] if folds else [model]


@dataclass(frozen=True)
class Run:
    path: Path
    description: Description

    @classmethod
    def load(cls, path: str | Path, unfinished: bool = False, file: str = "run.json") -> "Run":
        """An export is read the same way, from its own `file`."""
        path = Path(path)
        values = read_description(path / file, "run (make one with `detect train`)", FORMAT)
        try:
            run = cls(path, Description(**{k: v for k, v in values.items() if k in Description.model_fields}))
        except ValidationError as error:
            raise UserError(f"{path / file} is damaged: {error}") from None
        if run.description.operating is None and not unfinished:
            raise UserError(f"{path} has not finished training. Repeat its `detect train` with --resume.")
        return run

    def save(self) -> None:
        values: dict[str, Any] = self.description.model_dump(mode="json")
        resolved = values["config"] | {k: v for k, v in values["plan"].items() if k in Config.model_fields}
        resolved |= {k: v for k, v in values["preprocessing"].items() if k in Config.model_fields}
        write_text(self.path / "config.yaml", yaml.safe_dump(resolved, sort_keys=False, default_flow_style=None))
        write_json(self.path / "run.json", values)

    def weights(self, member: str) -> Path:
        return self.path / f"{member}.safetensors"

    @property
    def history(self) -> pd.DataFrame:
        return pd.read_csv(self.path / "history.csv")

    def operating(self, threshold: str | None = None) -> OperatingPoints:
        """The stored operating points, or those that another rule picks from the same validation scores."""
        stored = self.description.operating
        if stored is not None and threshold in (None, stored.rule):
            return stored
        evidence = Evidence.load(self.path / "validation.safetensors")
        return OperatingPoints.fit(evidence, self.description.task, threshold or self.description.config.threshold)

    def dataset(self) -> Dataset:
        """The dataset that the run was trained on."""
        changed = None
        for place in self.description.dataset:
            if (self.path / place / "dataset.json").exists():
                dataset = Dataset.load((self.path / place).resolve())
                if dataset.fingerprint == self.description.fingerprint:
                    return dataset
                changed = dataset.path
        if changed:
            raise UserError(
                f"{changed} has changed since {self.path} was trained on it, so its test split may hold training "
                "images. Train again, or give --dataset the original."
            )
        raise UserError(f"The dataset of {self.path} is no longer at {self.description.dataset[-1]}. Give --dataset.")

    def fold_of_rows(self) -> np.ndarray:
        """For each row of the dataset, the fold that held it out, or -1 for the test split."""
        return np.array(read_text(self.path / "folds.txt").split(), int)
