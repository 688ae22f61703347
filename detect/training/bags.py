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
_USUAL_SHARE = 0.2  # of an ill patient's images that show the finding, where no patient's labels tell
_MOST_POSITIVE = 1.5  # times as many images as are expected to show the finding
# Scores, as shares of the bag's best.
_LEAST_POSITIVE = 0.35
_MOST_NEGATIVE = 0.5
_TINY = 1e-12
_CLEAR_BAG = 0.75  # the quantile of the bags' best scores that stands for a finding that the model sees
_OF_A_CLEAR_BAG = 0.6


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
    sureness: float = 1  # of a positive: the share of a true one's score that it is to get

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


def positive_share(images: pd.DataFrame) -> float:
    """The part of an ill patient's images that usually shows the finding."""
    shares = has_finding(images["status"]).groupby(images["group"]).mean()
    return float(shares[shares > 0].median()) if shares.any() else _USUAL_SHARE


def with_neighbours(scores: np.ndarray) -> np.ndarray:
    """Of consecutive slices. A false alarm seldom goes on into the next one."""
    return np.convolve(np.pad(scores, 1), [0.25, 0.5, 0.25], "valid")


def least_trusted(scores_of_bags: list[np.ndarray]) -> float:
    """The least score of a guessed positive. Where a model misses a finding, its best images are false alarms."""
    return _OF_A_CLEAR_BAG * float(np.quantile([scores.max() for scores in scores_of_bags], _CLEAR_BAG))


def guess_bag(scores: np.ndarray, share: float, least: float = 0) -> np.ndarray:
    """How sure each image of a bag is to show the finding, if about `share` of them do. NaN where nothing is guessed.

    The best image is taken for positive if it scores `least`. Those near it keep their order, or the faint slices at a
    finding's ends would learn to score as high as its middle.
    """
    ranks = np.argsort(np.argsort(-scores, kind="stable"))
    of_best = (scores + _TINY) / (scores.max() + _TINY)
    positive = (ranks < max(1, round(_MOST_POSITIVE * share * len(scores)))) & (of_best > _LEAST_POSITIVE)
    negative = (of_best < _MOST_NEGATIVE) | (ranks >= len(scores) / 2)
    sureness = np.where(scores >= least, of_best**2, np.nan)
    return np.select([positive, negative], [sureness, 0], np.nan)
