"""Which images each training step sees: a pure function of the seed and the step, so a run can resume."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from data_tools.status import has_finding, is_boxed, is_known, is_negative
from data_tools.task import Task
from detect.config import Config
from detect.training.bags import Guess
from detect.training.progress import Guesses, Progress

_BOXED_SHARE = 0.75  # the least part of a detector's positives that have boxes
_MOST_REPEATS = 10  # of a negative, for each pass over the positives: a handful must not fill half of every batch
_GUESSED_A_BAG = 3  # positives, as far as the length of an epoch goes
_MOST_GUESSED = 0.25  # of the positives drawn, and of the negatives: one guess in five may be wrong


class Stream(IntEnum):
    """Part of a seed, so that random numbers for different purposes are unrelated."""

    DECK = 1
    AUGMENTATION = 2
    HARD_NEGATIVE = 3
    GUESS = 4


class Pool(NamedTuple):
    rows: np.ndarray  # of the dataset
    weight: float  # its share of every epoch, beside the other pools'


def epoch_size(images: pd.DataFrame, task: Task, config: Config, bags: int = 0) -> int:
    """As many positives as there are, with their share of negatives, and never more than there are labels.

    `bags` counts the ill patients whose images are to get guessed labels.
    """
    guessed = _GUESSED_A_BAG * bags
    labelled = int(is_known(images["status"]).sum()) + 2 * guessed
    if task.softmax or not config.rebalance:
        return max(1, labelled)
    positives = int(has_finding(images["status"]).sum()) + guessed
    return max(1, min(labelled, round(positives * (1 + config.negatives_per_positive))))


def make_pools(images: pd.DataFrame, task: Task, config: Config, prefer_boxed: bool) -> list[Pool]:
    known = is_known(images["status"])
    images = images[known] if known.any() else images  # with none, guesses take the place of every draw
    positives = images[has_finding(images["status"])]
    if not config.rebalance or positives.empty:
        return [Pool(images.index.to_numpy(), 1)]
    if task.softmax:
        return [Pool(members.to_numpy(), 1) for members in images.groupby("label").groups.values()]

    labels = positives["label"]
    counts = labels.str.split("|").explode().value_counts()
    rarest = labels.map({label: min(label.split("|"), key=counts.get) for label in labels.unique()})
    boxed = is_boxed(positives["status"]) & prefer_boxed
    boxed_share = max(boxed.mean(), _BOXED_SHARE) if boxed.any() else 0
    pools = _pools_by_class(rarest[boxed], boxed_share) + _pools_by_class(rarest[~boxed], 1 - boxed_share)
    negatives = images.index[is_negative(images["status"])].to_numpy()
    if len(negatives):
        weight = min(config.negatives_per_positive, _MOST_REPEATS * len(negatives) / len(positives))
        pools.append(Pool(negatives, weight))
    return pools


def _pools_by_class(classes: pd.Series, total: float) -> list[Pool]:
    """Square roots lift rare classes without repeating a handful of images endlessly."""
    members = [rows.to_numpy() for rows in classes.groupby(classes).groups.values()]
    weights = np.sqrt([len(rows) for rows in members])
    return [Pool(rows, total * weight / weights.sum()) for rows, weight in zip(members, weights, strict=True)]


class Draw(NamedTuple):
    row: int
    number: int  # seeds the augmentation
    focus: tuple[float, float] | None = None  # where on the canvas a hard negative fooled the detector
    guess: Guess | None = None  # the label to train on, in place of the image's own


@dataclass(frozen=True)
class Batches:
    """An endless stream of batches. Ranks share out each global batch."""

    pools: list[Pool]
    steps_per_epoch: int
    batch_size: int
    seed: int
    progress: Progress = field(default_factory=Progress)  # where to begin, the mined negatives and the guesses
    negatives: frozenset[int] = frozenset()
    positives: int = 0  # how many images are known to be
    rank: int = 0
    world_size: int = 1

    def epoch(self, number: int) -> np.ndarray:
        """The rows of an epoch, with each pool spread evenly over it."""
        size = self.steps_per_epoch * self.batch_size * self.world_size
        weights = np.array([pool.weight for pool in self.pools])
        edges = np.round(np.cumsum(weights) / weights.sum() * size).astype(int)
        counts = np.diff(edges, prepend=0)
        random = np.random.default_rng([self.seed, number])
        rows = [self._deal(pool, start=number * count, count=count) for pool, count in enumerate(counts)]
        places = [(np.arange(count) + random.random(count)) / max(count, 1) for count in counts]
        return np.concatenate(rows)[np.argsort(np.concatenate(places), kind="stable")]

    def _deal(self, pool: int, start: int, count: int) -> np.ndarray:
        """A pool is dealt like a deck of cards, which is shuffled anew when it is used up."""
        rows = self.pools[pool].rows
        first, offset = divmod(start, len(rows))
        decks = range(first, first + (offset + count) // len(rows) + 1)
        shuffled = [np.random.default_rng([self.seed, pool, deck, Stream.DECK]).permutation(rows) for deck in decks]
        return np.concatenate(shuffled)[offset : offset + count]

    def __iter__(self) -> Iterator[list[Draw]]:
        step = self.progress.step
        while True:
            number, first = divmod(step, self.steps_per_epoch)
            rows = self.epoch(number)
            for within in range(first, self.steps_per_epoch):
                start = (within * self.world_size + self.rank) * self.batch_size
                places = range(start, start + self.batch_size)
                yield [self._draw(int(rows[place]), number * len(rows) + place, step) for place in places]
                step += 1

    def _draw(self, row: int, number: int, step: int) -> Draw:
        """Once there are hard negatives, they take the place of half of the negatives."""
        guesses = self.progress.guesses_at(step)
        if guesses and (guess := self._guess(row, number, guesses)):
            return Draw(guess.row, number, guess=guess)
        hard = self.progress.hard
        if hard and step >= self.progress.hard_from and row in self.negatives:
            choice = np.random.default_rng([self.seed, number, Stream.HARD_NEGATIVE]).integers(2 * len(hard))
            if choice < len(hard):
                return Draw(hard[choice].row, number, focus=(hard[choice].x, hard[choice].y))
        return Draw(row, number)

    def _guess(self, row: int, number: int, guesses: Guesses) -> Guess | None:
        """Guessed images take the place of labelled ones of their kind, in proportion to their number."""
        random = np.random.default_rng([self.seed, number, Stream.GUESS])
        if self.positives and self.negatives:
            positive = row not in self.negatives
        elif self.negatives or guesses.of_kind(False):  # the pools lack one kind, which guesses alone supply
            positive = bool(random.integers(2))
        else:
            positive = True
        guessed = guesses.of_kind(positive)
        labelled = self.positives if positive else len(self.negatives)
        share = min(_MOST_GUESSED, len(guessed) / (len(guessed) + labelled)) if labelled else 1
        if guessed and random.random() < share:
            return guessed[random.integers(len(guessed))]
        return guesses.positives.get(row)
