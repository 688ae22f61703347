"""Exact and near copies, found by sorting so that nothing is quadratic."""

import numpy as np
import pandas as pd

NEAR = 0.995  # correlation of two thumbnails, after taking away what all images share
_SORTS, _BITS, _REACH = 8, 24, 3


def find_duplicates(images: pd.DataFrame, thumbnails: np.ndarray) -> pd.DataFrame:
    """Pairs of `image_id` and `other_id`. Near copies count only between patients: neighbouring slices are alike."""
    hashes = images["pixel_hash"].reset_index(drop=True)
    numbers = pd.Series(hashes.index)
    first = numbers.groupby(hashes).transform("first")
    copies = (hashes != "") & (first != numbers)
    exact = np.column_stack([first[copies], numbers[copies]])
    distinct = np.flatnonzero((hashes != "") & ~copies)
    near = distinct[_near_pairs(thumbnails[distinct], pd.factorize(images["group"])[0][distinct])]

    pairs = np.concatenate([exact, near]).astype(int)
    one, other = (images.iloc[pairs[:, side]].reset_index(drop=True) for side in (0, 1))
    known = (one["status"] != "unknown") & (other["status"] != "unknown")
    differ = (one["label"] != other["label"]) | ((one["status"] == "negative") != (other["status"] == "negative"))
    return pd.DataFrame(
        {
            "image_id": one["image_id"],
            "other_id": other["image_id"],
            "kind": ["exact"] * len(exact) + ["near"] * len(near),
            "labels_conflict": known & differ,
        }
    )


def _near_pairs(thumbnails: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Alike images fall on the same side of most random planes, so they sort next to each other."""
    if len(thumbnails) < 2:
        return np.empty((0, 2), int)
    vectors = thumbnails.astype(np.float32)
    # With few images the mean is mostly the images themselves, so only part of it is taken away.
    vectors -= vectors.mean(0) * (0.9 * len(vectors) / (len(vectors) + 10))
    vectors -= vectors.mean(1, keepdims=True)
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None] + 1e-6
    random, found = np.random.default_rng(0), []
    for _ in range(_SORTS):
        sides = vectors @ random.standard_normal((vectors.shape[1], _BITS + 1), np.float32)
        order = np.lexsort((sides[:, _BITS], (sides[:, :_BITS] > 0) @ (1 << np.arange(_BITS))))
        for start in range(0, len(order), 20_000):
            part = order[start : start + 20_000 + _REACH]
            block = vectors[part]
            for step in range(1, _REACH + 1):
                alike = np.einsum("ij,ij->i", block[:-step], block[step:]) >= NEAR
                pairs = np.column_stack([part[:-step][alike], part[step:][alike]])
                found.append(pairs[groups[pairs[:, 0]] != groups[pairs[:, 1]]])
    pairs = np.unique(np.sort(np.concatenate(found), axis=1), axis=0)
    return pairs[np.unique(pairs[:, 1], return_index=True)[1]]  # one partner for each copy is enough
