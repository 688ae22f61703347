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
from data_tools.status import has_finding, is_known

_LONGEST_BAG = 128  # images. A longer series is thinned evenly: its slices are thin, so a finding is on several
_USUAL_SHARE = 0.2  # of an ill patient's images that show the finding, where no patient's labels tell
_SURE_PART = 0.6  # of the images that are expected to be positive, and of those expected to be negative
_SURE_NEGATIVE = 0.6
_NEAR_THE_TOP = 0.6  # of the bag's best score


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


def unlocated(dataset: Dataset) -> pd.Series:
    """For each image, whether it is an `unknown` one of a patient who is ill, and has no image known to show it."""
    images = dataset.images
    ill = dataset.patients["group"][has_finding(dataset.patients["status"])]
    located = images["group"][has_finding(images["status"])]
    return ~is_known(images["status"]) & images["group"].isin(ill) & ~images["group"].isin(located)


def needs_guesses(dataset: Dataset) -> bool:
    """Whether no training image is known to show a finding. Beside a few that are, guesses can do harm."""
    return not has_finding(dataset.images["status"].iloc[dataset.rows("train")]).any()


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


def sure_ends(scores: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The places in a bag to take for positive, and for negative, if about `share` of it shows the finding."""
    order = np.argsort(-scores, kind="stable")
    top = order[: max(1, round(_SURE_PART * share * len(scores)))]
    negatives = int(_SURE_NEGATIVE * (1 - share) * len(scores))
    bottom = order[max(len(top), len(order) - negatives) :]
    near_the_top = scores >= _NEAR_THE_TOP * scores.max()
    return top[near_the_top[top]], bottom
