"""The RSNA 2022 cervical-spine challenge: its table of predictions, and its weighted log loss."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from data_tools.task import ANY, Task, column
from detect.evaluation.tables import MODELS

METRIC = "challenge_log_loss"
BEST_CONSTANT = "best constant"
_ROW_NAMES = {**{f"C{number}": f"C{number}" for number in range(1, 8)}, ANY: "patient_overall"}  # by target
_NEGATIVE_WEIGHTS = np.array([1] * 7 + [7])  # a positive weighs twice as much
_CLIP = 1e-15  # as Kaggle does
_NEVER_SEEN = 0.001  # the probability of a vertebra that no training patient had broken


def probabilities(columns: Mapping[str, np.ndarray], model: str) -> np.ndarray | None:
    """`[patients, 8]`: of C1 to C7 and of the patient. None if the model knows no vertebra."""
    found = [columns.get(column(model, "probability", target)) for target in _ROW_NAMES]
    *vertebrae, overall = found
    if overall is None or all(values is None for values in vertebrae):
        return None
    return np.column_stack([np.full(len(overall), _NEVER_SEEN) if values is None else values for values in found])


def submission(patients: pd.DataFrame) -> pd.DataFrame | None:
    """By the fused model, or else the classifier. A patient of whom nothing could be read has empty cells."""
    columns = {name: patients[name].to_numpy(float) for name in patients if "_probability" in name}
    for model in reversed(MODELS):
        if (found := probabilities(columns, model)) is not None:
            ids = [f"{study}_{name}" for study in patients["group"] for name in _ROW_NAMES.values()]
            return pd.DataFrame({"row_id": ids, "fractured": found.ravel()})
    return None


def true_rows(patients: pd.DataFrame) -> np.ndarray:
    """`[patients, 8]`, with NaN where it is not known."""
    vertebrae = [target for target in _ROW_NAMES if target != ANY]
    task = Task(findings=[ANY], has_any=True, has_boxes=False, patient_classes=vertebrae)
    return task.truth_at("patient", patients)[list(_ROW_NAMES)].to_numpy()


def losses(truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Of each study."""
    likelihood = np.where(truth == 1, predicted, 1 - predicted).clip(_CLIP)
    return -(_weights(truth) * np.log(likelihood)).sum(1)


def best_constant(truth: np.ndarray) -> np.ndarray:
    """The eight probabilities with the least loss on these very studies."""
    weights = _weights(truth)
    return (weights * truth).sum(0) / weights.sum(0)


def _weights(truth: np.ndarray) -> np.ndarray:
    """Normalised within each study."""
    weights = _NEGATIVE_WEIGHTS * (1 + truth)
    return weights / weights.sum(1, keepdims=True)
