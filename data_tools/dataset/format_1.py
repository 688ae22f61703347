"""The folds of an unfinished run of format 1, which stored them only at its end. They must be drawn just as it did."""

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.status import Status

_FEWEST_OF_A_KIND = 3
_EMPTY_FOLD_FIRST = 10


def folds_of_format_1(dataset: Dataset, folds: int, seed: int) -> np.ndarray:
    """For each row, the fold that holds it out, or -1 for the test split."""
    rows = dataset.rows("train", "val")
    images = dataset.images.iloc[rows]
    random = np.random.default_rng(seed)
    wanted = np.ones(folds) / folds
    given = np.zeros(folds)
    fold_of = {}
    for _, members in _strata(images).groupby("kind")["cluster"]:
        here = np.zeros(folds)
        for cluster in random.permutation(sorted(members)):
            owed = wanted * (given.sum() + 1) - given + _EMPTY_FOLD_FIRST * (here == 0) * (len(members) >= folds)
            fold_of[cluster] = chosen = int(owed.argmax())
            given[chosen] += 1
            here[chosen] += 1
    fold_of_rows = np.full(len(dataset.images), -1)
    fold_of_rows[rows] = images["cluster"].map(fold_of)
    return fold_of_rows


def _strata(images: pd.DataFrame) -> pd.DataFrame:
    """Each cluster, with its rarest kind of image."""
    kinds = pd.DataFrame({"cluster": images["cluster"], "kind": images["status"] + ":" + images["label"]})
    kinds = kinds.drop_duplicates()
    kinds["count"] = kinds["kind"].map(kinds["kind"].value_counts())
    kinds["bland"] = kinds["kind"].str.startswith(Status.UNKNOWN) * 2 + kinds["kind"].str.startswith(Status.NEGATIVE)
    strata = kinds.sort_values(["bland", "count", "kind"]).drop_duplicates("cluster")
    rare = (strata["kind"].map(strata["kind"].value_counts()) < _FEWEST_OF_A_KIND) & (strata["bland"] == 0)
    return strata.assign(kind=strata["kind"].mask(rare, "a rare kind"))
