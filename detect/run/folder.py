"""A run and its files."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from pydantic import ValidationError

from data_tools.dataset.folder import Dataset
from data_tools.dataset.seen import SEEN_FILES
from data_tools.errors import UserError, some
from data_tools.files import read_text, write_json, write_text
from data_tools.results import Kind, own_files, read_description, record
from detect.evaluation.operating import Evidence, OperatingPoints
from detect.run import places
from detect.run.description import FORMAT, Description
from detect.run.familiarity import FAMILIAR_FILE

RUN_FILE = "run.json"
EXPORT_FILE = "model.json"  # an export is read as a run, from this file
EXPORTED_RUN = "openvino"  # the folder of an export that holds its run's graphs
CONFIG_FILE = "config.yaml"
EVIDENCE_FILE = "validation.safetensors"
_HISTORY_FILE = "history.csv"
FOLDS_FILE = "folds.txt"
CARD_FILE = "model-card.md"
_MODEL_FILES = [
    f"{model}{fold}.{suffix}"
    for model in ("detector", "classifier")
    for fold in ("", "-fold[0-9]", "-fold[0-9][0-9]", "-fold100")
    for suffix in ("safetensors", "checkpoint")
]
_GRAPH_PARTS = ("trunk.xml", "trunk.bin", "heads.xml", "heads.bin")
GRAPH_FILES = [f"graphs/{model}-{part}" for model in ("detector", "classifier") for part in _GRAPH_PARTS]
_RECORDS = (RUN_FILE, CONFIG_FILE, EVIDENCE_FILE, _HISTORY_FILE, FOLDS_FILE, CARD_FILE, FAMILIAR_FILE)
RUN = Kind(
    command="train",
    patterns=(*_RECORDS, *SEEN_FILES, *_MODEL_FILES, *GRAPH_FILES),
    marker=RUN_FILE,
    mark='"whole_batch_size"',
)


@dataclass(frozen=True)
class Run:
    path: Path
    description: Description
    dataset_paths: tuple[str, ...] = ()  # format 1 stored these: relative to the run, and absolute

    @classmethod
    def load(cls, path: str | Path, unfinished: bool = False, file: str = RUN_FILE) -> Run:
        path = Path(path)
        values = read_description(path / file, "run (make one with `detect train`)", FORMAT)
        try:
            run = cls(path, Description.parse(values), tuple(values.get("dataset", ())))
        except (ValidationError, KeyError, TypeError) as error:
            raise UserError(f"{path / file} is damaged, or another tool's: {error}") from None
        if not run.finished and not unfinished:
            raise UserError(f"{path} has not finished training. Repeat its `detect train` with --resume.")
        return run

    @property
    def finished(self) -> bool:
        return self.description.operating is not None

    def with_description(self, **changes: Any) -> Run:
        return replace(self, description=self.description.model_copy(update=changes))

    def weights(self, member: str) -> Path:
        return self.path / f"{member}.safetensors"

    def checkpoint(self, member: str) -> Path:
        return self.path / f"{member}.checkpoint"

    def graph_files(self, model: str) -> list[Path]:
        return [self.path / "graphs" / f"{model}-{part}" for part in _GRAPH_PARTS]

    @property
    def history_file(self) -> Path:
        return self.path / _HISTORY_FILE

    @property
    def evidence_file(self) -> Path:
        return self.path / EVIDENCE_FILE

    @property
    def history(self) -> pd.DataFrame:
        return pd.read_csv(self.history_file)

    def claim(self, *paths: Path) -> None:
        """Record files as the run's just before they are written. What someone else put there is never replaced."""
        own = set(own_files(self.path, RUN))
        new = {path.relative_to(self.path).as_posix() for path in paths} - own
        if others := [name for name in sorted(new) if os.path.lexists(self.path / name)]:
            raise UserError(
                f"Training would replace {some(others)} in {self.path}, which it did not write. "
                "Move that away, and go on with --resume."
            )
        if new:
            record(self.path, RUN, own | new)

    def save(self) -> None:
        self.claim(self.path / CONFIG_FILE, self.path / RUN_FILE)
        settings = yaml.safe_dump(self.description.resolved_settings(), sort_keys=False, default_flow_style=None)
        write_text(self.path / CONFIG_FILE, settings)
        write_json(self.path / RUN_FILE, self.description.stored())

    def operating(self, threshold: str | None = None) -> OperatingPoints:
        """The stored operating points, or those that another rule picks from the same validation scores."""
        stored = self.description.operating
        if stored is not None and threshold in (None, stored.rule):
            return stored
        evidence = Evidence.load(self.evidence_file)
        rule = threshold or self.description.config.threshold
        return OperatingPoints.fit(evidence, self.description.task, rule, stored.poolings if stored else None)

    def dataset(self) -> Dataset:
        """The dataset that the run was trained on."""
        fingerprint = self.description.fingerprint
        candidates = [
            *((self.path / place).resolve() for place in self.dataset_paths),
            *places.follow(self.path, self.description.way_to_dataset),
            *places.recall(fingerprint),
        ]
        problems = []
        for place in dict.fromkeys(candidates):
            try:
                if (place / "dataset.json").exists():
                    dataset = Dataset.load(place)
                    if dataset.fingerprint == fingerprint:
                        return dataset
                    problems.append(
                        f"{place} has changed since {self.path} was trained on it, so its test split may hold "
                        "training images. Train again, or give --dataset the original."
                    )
            except (UserError, OSError) as error:  # a later place may hold it whole
                problems.append(str(error))
        raise UserError(problems[0] if problems else f"The dataset of {self.path} was not found. Give --dataset.")

    def fold_of_rows(self) -> np.ndarray:
        """For each row of the dataset, the fold that held it out, or -1 if it is in none."""
        return np.array(read_text(self.path / FOLDS_FILE).split(), int)

    def save_folds(self, fold_of_rows: np.ndarray) -> None:
        self.claim(self.path / FOLDS_FILE)
        write_text(self.path / FOLDS_FILE, "\n".join(map(str, fold_of_rows)))
