"""Validation scores and truth, without names: enough to pick thresholds by another rule later."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError
from data_tools.files import atomic
from data_tools.status import is_negative
from data_tools.task import Task
from detect.evaluation.rules import Rule
from detect.evaluation.tables import LEVELS, Columns, Predictions

_SCORES = "image/"
_TRUTH = "truth/{level}/"


@dataclass(frozen=True)
class Evidence:
    scores: Columns  # of images, by the name of their column
    truth: dict[str, Columns]  # by level, then by target
    patient_of_image: np.ndarray
    box_threshold: float | None = None  # where no image is negative, so that only the boxes can set it
    mixed_patients: bool = False  # a patient's images can be of different classes

    @classmethod
    def gather(cls, dataset: Dataset, predictions: Predictions, task: Task | None = None) -> Evidence:
        """`task` is the run's, where that has fewer findings than the dataset's."""
        task = task or dataset.task
        images = dataset.images.set_index("image_id").loc[predictions.images["image_id"]].reset_index()
        patient_of_image, groups = pd.factorize(images["group"])
        patients = dataset.patients.set_index("group").loc[groups]
        outside_test = dataset.patients[dataset.patients["split"] != "test"]
        return cls(
            scores=predictions.scores(),
            truth={
                level: {str(target): values.to_numpy(float) for target, values in task.truth_at(level, table).items()}
                for level, table in zip(LEVELS, (images, patients), strict=True)
            },
            patient_of_image=patient_of_image,
            box_threshold=_box_threshold(dataset, images, predictions.boxes, task),
            mixed_patients=bool(outside_test["label"].str.contains("|", regex=False).any()),
        )

    def save(self, path: Path) -> None:
        arrays = {_SCORES + name: values for name, values in self.scores.items()}
        for level, targets in self.truth.items():
            arrays |= {_TRUTH.format(level=level) + target: values for target, values in targets.items()}
        arrays["patient_of_image"] = self.patient_of_image
        arrays["mixed_patients"] = np.array([self.mixed_patients])
        if self.box_threshold is not None:
            arrays["box_threshold"] = np.array([self.box_threshold])
        with atomic(path) as partial:
            partial.write_bytes(save({name: np.ascontiguousarray(values) for name, values in arrays.items()}))

    @classmethod
    def load(cls, path: Path) -> Evidence:
        try:
            arrays = load_file(path)
        except (OSError, SafetensorError) as error:
            raise UserError(f"{path} is missing or damaged, so no other threshold can be picked.") from error

        def under(prefix: str) -> Columns:
            return {name.removeprefix(prefix): values for name, values in arrays.items() if name.startswith(prefix)}

        return cls(
            scores=under(_SCORES),
            truth={level: under(_TRUTH.format(level=level)) for level in LEVELS},
            patient_of_image=arrays["patient_of_image"],
            box_threshold=arrays["box_threshold"].item() if "box_threshold" in arrays else None,
            mixed_patients=bool(arrays.get("mixed_patients", False)),
        )


def _box_threshold(dataset: Dataset, images: pd.DataFrame, found: pd.DataFrame | None, task: Task) -> float | None:
    """The score with the best F1 of boxes, if there is no negative image to set a threshold by."""
    from detect.evaluation.boxes import BoxMatches  # predicting needs no pycocotools

    if found is None or found.empty or is_negative(images["status"]).any():
        return None
    matches = BoxMatches(images, dataset.boxes, found, task.findings, ignored=dataset.ignored)
    if not matches.hit.any():
        return None
    judged = matches.hit | matches.false
    missed = len(matches.true) - matches.hit.sum()
    return Rule("f1").pick(matches.found["score"].to_numpy()[judged], matches.hit[judged], missed)
