"""What a run learns from: the rows that train and validate each network, and the classes that they show."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.dataset.splits import draw, split_problems
from data_tools.errors import UserError, some
from data_tools.status import has_finding, is_boxed, is_known, is_negative
from data_tools.task import Task
from detect.config import Config

_NO_FOLD = -1  # of the validation and test splits


@dataclass(frozen=True)
class Part:
    train: np.ndarray  # labelled rows only
    val: np.ndarray


def make_parts(dataset: Dataset, fold_of_rows: np.ndarray | None) -> list[Part]:
    """One for each fold, or the one of the dataset's own splits."""
    known = is_known(dataset.images["status"]).to_numpy()
    if fold_of_rows is None:
        train = dataset.rows("train")
        return [Part(train[known[train]], dataset.rows("val"))]
    usable = known & (fold_of_rows != _NO_FOLD)
    return [
        Part(train=np.flatnonzero(usable & (fold_of_rows != fold)), val=np.flatnonzero(fold_of_rows == fold))
        for fold in range(fold_of_rows.max() + 1)
    ]


def assign_folds(dataset: Dataset, config: Config) -> np.ndarray | None:
    """Each row's fold, if there are folds. Refuses data that leaves a split or fold without what it needs."""
    images = dataset.images
    status = images["status"]
    if not has_finding(status).any():
        raise UserError(
            f"No image of {dataset.path} is known to show a finding. If only patients are labelled and every "
            "image of an ill patient shows it, run `detect prepare` with --set inherit_labels=true."
        )
    if dataset.task.has_any and not dataset.task.has_boxes and not is_negative(status).any():
        raise UserError(f"{dataset.path} has no negative image to learn from. See --unlabelled of `detect prepare`.")
    needed = ["train"] if config.folds and not len(dataset.rows("val")) else ["train", "val"]
    if problems := split_problems(images, needed):
        raise UserError(f"{dataset.path}: {problems[0]}")
    if not config.folds:
        return None
    rows = dataset.rows("train")  # validation is kept from every fold, to set thresholds on their average
    fold = np.full(len(images), _NO_FOLD)
    fold[rows] = draw(images.iloc[rows], [1] * config.folds, config.split_seed)
    for words, having in {"a box": is_boxed, "a finding": has_finding, "a negative image": is_negative}.items():
        selected = having(status).to_numpy() & (fold != _NO_FOLD)
        if selected.any() and len(np.unique(fold[selected])) < config.folds:
            raise UserError(
                f"--folds {config.folds} needs at least that many patients with {words} in the training split, "
                f"one in each fold. There are {images['cluster'][selected].nunique()}."
            )
    return fold


def taught_task(task: Task, images: pd.DataFrame) -> Task:
    """Without the classes that none of the training `images` shows: a score for one would be noise."""
    labels = images["label"][has_finding(images["status"])].unique()
    shown = {name for label in labels for name in label.split("|")}
    findings = [name for name in task.findings if name in shown]
    if findings == task.findings or not findings:  # with none, the findings have no stated class
        return task
    if len(findings) == 1 and not task.has_any:
        raise UserError(f"Of the classes {some(task.findings)}, the training images show only {findings[0]}.")
    order = [name for name in task.order if name in findings or name not in task.findings]
    return task.model_copy(update={"findings": findings, "order": order})
