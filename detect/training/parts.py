"""What a run learns from: the rows that train and validate each network, and the classes that they show."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.dataset.splits import draw, split_problems
from data_tools.dataset.unlocated import unlocated, with_patient_labels
from data_tools.errors import UserError, some
from data_tools.status import has_finding, is_boxed, is_known, is_negative
from data_tools.task import Task
from detect.config import Config, Plan
from detect.training.bags import Bag, patient_bags

_NO_FOLD = -1  # of the validation and test splits
# A check scores enough images to tell checkpoints apart, and no fewer positives than make a metric at all.
_ENOUGH_IMAGES = 3000
_ENOUGH_POSITIVES = 300
_FEWEST_POSITIVES = 10
_FEWEST_PATIENTS = 5  # of each status, where only patients are labelled
_BAGS_SHARE = 0.5  # of `most_images`: about what the rounds of guessing can score


@dataclass(frozen=True)
class Part:
    train: np.ndarray  # labelled rows only
    bags: list[Bag]  # of the training patients who are ill, with no image known to show it
    val: np.ndarray
    checked: np.ndarray  # the rows of `val` that checkpoints may compete on

    @property
    def needed(self) -> np.ndarray:
        """All that training reads."""
        return np.concatenate([self.train, *(bag.rows for bag in self.bags), self.checked])


def make_parts(dataset: Dataset, fold_of_rows: np.ndarray | None, plan: Plan) -> list[Part]:
    """One for each fold, or the one of the dataset's own splits."""
    if fold_of_rows is None:
        return [_part(dataset, dataset.rows("train"), dataset.rows("val"), plan)]
    usable = fold_of_rows != _NO_FOLD
    return [
        _part(dataset, np.flatnonzero(usable & (fold_of_rows != fold)), np.flatnonzero(fold_of_rows == fold), plan)
        for fold in range(fold_of_rows.max() + 1)
    ]


def _part(dataset: Dataset, train: np.ndarray, val: np.ndarray, plan: Plan) -> Part:
    most = plan.most_images
    status = dataset.images["status"].iloc[train]
    negatives = np.random.default_rng(0).permutation(train[is_negative(status)])[:most]
    return Part(
        train=np.union1d(train[has_finding(status)], negatives),
        bags=patient_bags(dataset, train, most and round(most * _BAGS_SHARE)) if plan.guess_labels else [],
        val=val,
        checked=monitored_rows(dataset, val, most),
    )


def monitored_rows(dataset: Dataset, rows: np.ndarray, affordable: int | None) -> np.ndarray:
    """The labelled images or, if there are too many, a fixed random sample, which keeps their prevalence."""
    images = dataset.images.iloc[rows]
    if not has_finding(images["status"]).any():
        return _monitored_patients(images, dataset.patients, affordable)
    images = images[is_known(images["status"])].sample(frac=1, random_state=0)
    boxed = is_boxed(images["status"])
    positives = (boxed if boxed.any() else has_finding(images["status"])).cumsum()

    def images_with(count: int) -> int:
        return int(positives.searchsorted(count)) + 1

    count = max(_ENOUGH_IMAGES, images_with(_ENOUGH_POSITIVES))
    count = max(images_with(_FEWEST_POSITIVES), min(count, affordable or count))
    return np.sort(images.index[:count].to_numpy())


def _monitored_patients(images: pd.DataFrame, patients: pd.DataFrame, affordable: int | None) -> np.ndarray:
    """Whole patients, taking the ill and the healthy in turn."""
    patients = patients[patients["group"].isin(images["group"]) & is_known(patients["status"])]
    patients = patients.sample(frac=1, random_state=0)
    turn = patients.groupby("status").cumcount().sort_values(kind="stable")
    groups = patients["group"].loc[turn.index]
    held = groups.map(images["group"].value_counts()).cumsum()
    kept = groups[(turn < _FEWEST_PATIENTS) | (held <= (affordable or len(images)))]
    return images.index[images["group"].isin(kept)].to_numpy()


def assign_folds(dataset: Dataset, config: Config) -> np.ndarray | None:
    """Each row's fold, if there are folds. Refuses data that leaves a split or fold without what it needs."""
    images = _as_checked(dataset, config)
    status = images["status"]
    if not has_finding(status).any():
        advice = " Leave out guess_labels=false to learn from the patients' labels." if unlocated(dataset).any() else ""
        raise UserError(f"No image of {dataset.path} is known to show a finding.{advice}")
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


def _as_checked(dataset: Dataset, config: Config) -> pd.DataFrame:
    return dataset.images if config.guess_labels is False else with_patient_labels(dataset)


def teaching_images(dataset: Dataset, config: Config) -> pd.DataFrame:
    """Those of training. Without boxes, an ill patient's images teach the classes of that patient."""
    images = dataset.images if dataset.task.has_boxes else _as_checked(dataset, config)
    return images.iloc[dataset.rows("train")]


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
