"""Which images each training step sees: a pure function of the seed and the step, so a run can resume."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from data_tools.task import Task
from detect.config import Config
from detect.training.progress import Progress

_BOXED_SHARE = 0.75  # the least part of a detector's positives that have boxes


def epoch_size(images: pd.DataFrame, task: Task, config: Config) -> int:
    """Every positive once with its share of negatives, and never more than the labelled images."""
    labelled, positives = ((images["status"] != "unknown").sum(), images["status"].isin(["boxed", "positive"]).sum())
    if task.softmax or not config.rebalance:
        return max(1, int(labelled))
    return max(1, int(min(labelled, round(positives * (1 + config.negatives_per_positive)))))


def make_pools(images: pd.DataFrame, task: Task, config: Config, detector: bool) -> list[tuple[np.ndarray, float]]:
    """Sets of dataset rows, each with its share of every epoch."""
    images = images[images["status"] != "unknown"]
    if not config.rebalance:
        return [(images.index.to_numpy(), 1)]
    if task.softmax:
        return [(members.to_numpy(), 1) for members in images.groupby("label").groups.values()]

    positives = images[images["status"] != "negative"]
    counts = positives["label"].str.split("|").explode().value_counts()
    rarest = positives["label"].map({x: min(x.split("|"), key=counts.get) for x in positives["label"].unique()})
    boxed = (positives["status"] == "boxed") & detector
    share = max(boxed.mean(), _BOXED_SHARE) if boxed.any() else 0
    pools = []
    for selected, total in ((boxed, share), (~boxed, 1 - share)):
        # Square roots lift rare classes without repeating a handful of images endlessly.
        classes = [members.to_numpy() for members in rarest[selected].groupby(rarest).groups.values()]
        weights = np.sqrt([len(members) for members in classes])
        pools += [(members, total * weight / weights.sum()) for members, weight in zip(classes, weights, strict=True)]
    if len(negatives := images.index[images["status"] == "negative"].to_numpy()):
        # A handful of negatives among many positives must not fill half of every batch.
        pools.append((negatives, min(config.negatives_per_positive, 10 * len(negatives) / len(positives))))
    return pools


class Draw(NamedTuple):
    row: int
    number: int  # seeds the augmentation
    focus: tuple[float, float] | None = None  # where on the canvas a hard negative fooled the detector


@dataclass(frozen=True)
class Batches:
    """An endless stream of batches. Ranks share out each global batch."""

    pools: list[tuple[np.ndarray, float]]
    steps_per_epoch: int
    batch_size: int
    seed: int
    progress: Progress = field(default_factory=Progress)  # where to begin, and the mined negatives
    negatives: frozenset[int] = frozenset()
    rank: int = 0
    world_size: int = 1

    def epoch(self, number: int) -> np.ndarray:
        """Each pool is dealt like a deck, which is reshuffled when used up, and spread evenly over the epoch."""
        size = self.steps_per_epoch * self.batch_size * self.world_size
        shares = np.array([share for _, share in self.pools])
        edges = np.round(np.cumsum(shares) / shares.sum() * size).astype(int)
        random, rows, places = np.random.default_rng([self.seed, number]), [], []
        for pool, ((members, _), count) in enumerate(zip(self.pools, np.diff(edges, prepend=0), strict=True)):
            first, offset = divmod(number * count, len(members))
            decks = range(first, first + (offset + count) // len(members) + 1)
            dealt = np.concatenate([np.random.default_rng([self.seed, pool, n, 1]).permutation(members) for n in decks])
            rows.append(dealt[offset : offset + count])
            places.append((np.arange(count) + random.random(count)) / max(count, 1))
        return np.concatenate(rows)[np.argsort(np.concatenate(places), kind="stable")]

    def __iter__(self) -> Iterator[list[Draw]]:
        step, rows = self.progress.step, np.empty(0, int)
        while True:
            number, within = divmod(step, self.steps_per_epoch)
            rows = rows if within and len(rows) else self.epoch(number)
            start = (within * self.world_size + self.rank) * self.batch_size
            yield [
                self._draw(int(rows[i]), number * len(rows) + i, step) for i in range(start, start + self.batch_size)
            ]
            step += 1

    def _draw(self, row: int, number: int, step: int) -> Draw:
        """Once there are hard negatives, they take the place of half of the negatives."""
        if self.progress.hard and step >= self.progress.hard_from and row in self.negatives:
            choice = np.random.default_rng([self.seed, number, 3]).integers(2 * len(self.progress.hard))
            if choice < len(self.progress.hard):
                row, x, y = self.progress.hard[choice]
                return Draw(row, number, (x, y))
        return Draw(row, number)
