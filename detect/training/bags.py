"""Labels that are too coarse to train on as they are, and the finer ones that a model's own scores suggest.

A bag is a set of images of which at least one shows a finding: the `unknown` images of an ill patient, or one positive
image whose box nobody drew. Guesses live in a network's checkpoint alone. Needs no torch.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.dataset.unlocated import unlocated
from data_tools.status import has_finding

_LONGEST_BAG = 128  # images. A longer series is thinned evenly: its slices are thin, so a finding is on several
_STRETCH = 16  # slices: most have both neighbours, and a sample still spans many patients
_USUAL_SHARE = 0.2  # of an ill patient's images that show the finding, where no patient's labels tell
_FALSE_ALARM = 0.99  # the quantile of the negative images' scores that stands for one
_OVER_A_FALSE_ALARM = 1.3  # times its score
# Scores, as shares of the bag's best.
_LEAST_POSITIVE = 0.35
_MOST_NEGATIVE = 0.5
_TINY = 1e-12


class Bag(NamedTuple):
    rows: np.ndarray
    label: str  # the classes that are somewhere in it


class GuessedBox(NamedTuple):
    corners: tuple[float, ...]  # on the canvas
    kind: int  # its place in Task.findings


@dataclass
class Guess:
    row: int
    positive: bool
    boxes: tuple[GuessedBox, ...] = ()

    def __post_init__(self) -> None:
        self.boxes = tuple(GuessedBox(tuple(corners), kind) for corners, kind in self.boxes)  # JSON gives lists


def patient_bags(dataset: Dataset, rows: np.ndarray, most_images: int | None) -> list[Bag]:
    """Of the patients among `rows`, in a fixed random order, until they hold `most_images`."""
    images = dataset.images.iloc[rows][unlocated(dataset).to_numpy()[rows]]
    labels = dataset.patients.set_index("group")["label"]
    patients = list(images.sort_values(["series", "position"]).groupby("group").groups.items())
    bags = []
    held = 0
    for number in np.random.default_rng(0).permutation(len(patients)):
        if most_images is not None and held >= most_images:
            break
        group, members = patients[number]
        bags.append(Bag(members.to_numpy()[:: math.ceil(len(members) / _LONGEST_BAG)], labels[group]))
        held += len(bags[-1].rows)
    return bags


def sample_of_series(images: pd.DataFrame, count: int) -> np.ndarray:
    """The rows of a fixed random sample of so many images, in stretches of consecutive slices."""
    rows = images.sort_values(["series", "position"]).index.to_numpy()
    stretches = np.arange(len(rows)) // _STRETCH
    turn = np.random.default_rng(0).permutation(len(rows))[stretches]
    return rows[np.argsort(turn, kind="stable")[:count]]


def positive_share(images: pd.DataFrame) -> float:
    """The part of an ill patient's images that usually shows the finding."""
    shares = has_finding(images["status"]).groupby(images["group"]).mean()
    return float(shares[shares > 0].median()) if shares.any() else _USUAL_SHARE


def with_neighbours(scores: np.ndarray) -> np.ndarray:
    """Of consecutive slices. A false alarm seldom goes on into the next one."""
    return np.convolve(np.pad(scores, 1, "edge"), [0.25, 0.5, 0.25], "valid")


def least_trusted(scores_of_negatives: np.ndarray) -> float:
    """The least score of a guessed positive. Where a model misses a finding, a bag's best images are false alarms."""
    return _OVER_A_FALSE_ALARM * float(np.quantile(scores_of_negatives, _FALSE_ALARM))


def guess_bag(scores: np.ndarray, share: float, least: float = 0) -> np.ndarray:
    """For a bag of which about `share` shows the finding: 1 for a positive image, 0 for a negative, else NaN."""
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    of_best = (scores + _TINY) / (scores.max() + _TINY)
    likely = (ranks < max(1, round(share * len(scores)))) & (of_best > _LEAST_POSITIVE)
    negative = (of_best < _MOST_NEGATIVE) | (ranks >= len(scores) / 2)
    return np.select([likely & (scores >= least), negative & ~likely], [1, 0], np.nan)
