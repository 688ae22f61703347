"""Drawing splits or folds: stratified, in permuted blocks, as a clinical trial assigns its arms."""

import math
import re
import zlib
from collections.abc import Sequence

import numpy as np
import pandas as pd

from data_tools.status import has_finding, is_known, is_negative

_COMMON = 3  # clusters. Rarer combinations of classes share a stratum, or each would go wholly to training
_DIGITS = re.compile(r"\d+")


def draw(images: pd.DataFrame, shares: Sequence[float], seed: int, fixed: pd.Series | None = None) -> np.ndarray:
    """The part, by its number in `shares`, that each image goes to. A `cluster` is never divided.

    `fixed` gives the part of the clusters that already have one, by their names. The others are dealt out in the
    order of their names, so those that are added at the end change nothing before them.
    """
    wanted = np.array(shares) / sum(shares)
    part_of = dict.fromkeys(_too_large(images, wanted), int(wanted.argmax()))
    if fixed is not None:
        part_of |= fixed.astype(int).to_dict()
    block = block_size(shares)
    in_small_strata = np.zeros(len(wanted))
    strata = _strata(images)
    for stratum, clusters in strata.groupby(strata):
        names = clusters.index.tolist()
        held = np.bincount([part_of[name] for name in names if name in part_of], minlength=len(wanted))
        waiting = sorted((name for name in names if name not in part_of), key=_in_natural_order)
        random = np.random.default_rng([seed, zlib.crc32(str(stratum).encode())])
        if len(names) < block:  # it cannot have its shares alone, so such strata make up for each other
            parts = random.permutation(_in_turn(len(waiting), wanted, held, in_small_strata))
            in_small_strata += held + np.bincount(parts, minlength=len(wanted))
        elif held.any():
            parts = random.permutation(_in_turn(len(waiting), wanted, held))
        else:
            blocks = _in_turn(math.ceil(len(waiting) / block) * block, wanted, held).reshape(-1, block)
            parts = np.take_along_axis(blocks, random.random(blocks.shape).argsort(1), 1).ravel()
        part_of.update(zip(waiting, parts[: len(waiting)].tolist(), strict=True))
    return images["cluster"].map(part_of).to_numpy(int)


def block_size(shares: Sequence[float]) -> int:
    """The fewest patients of whom the smallest share is a whole one."""
    return math.ceil(round(sum(shares) / min(share for share in shares if share), 6))


def _too_large(images: pd.DataFrame, wanted: np.ndarray) -> pd.Index:
    """The clusters with more patients than the smallest part should hold."""
    sizes = images.groupby("cluster")["group"].nunique()
    return sizes.index[sizes > max(wanted[wanted > 0].min() * sizes.sum(), block_size(wanted.tolist()))]


def _strata(images: pd.DataFrame) -> pd.Series:
    """For each cluster its rarest kind of image: of those with a finding, else negative, else unknown."""
    status = images["status"]
    only_patient_is_ill = ~is_known(status) & images.get("patient_ill", False)
    ill = has_finding(status) | only_patient_is_ill
    kinds = pd.DataFrame(
        {
            "cluster": images["cluster"],
            "kind": (status + ":" + images["label"]).mask(only_patient_is_ill, "ill"),
            "ill": ill,
            "negative": is_negative(status),
        }
    ).drop_duplicates()
    kinds["count"] = kinds["kind"].map(kinds["kind"].value_counts())
    ranked = kinds.sort_values(["ill", "negative", "count", "kind"], ascending=[False, False, True, True])
    strata = ranked.drop_duplicates("cluster").set_index("cluster")
    rare = strata["ill"] & (strata["kind"].map(strata["kind"].value_counts()) < _COMMON)
    return strata["kind"].mask(rare, "a rare kind")


def _in_turn(count: int, wanted: np.ndarray, held: np.ndarray, elsewhere: np.ndarray | int = 0) -> np.ndarray:
    """`count` parts, each the one that is furthest below its share of `held`, `elsewhere` and those before it.

    Where there are enough, every part holds one before any gets another.
    """
    used = wanted > 0
    one_each = count >= (used & (held == 0)).sum()
    held = held.copy()
    parts = np.empty(count, int)
    for turn in range(count):
        given = held + elsewhere
        owed = wanted * (given.sum() + 1) - given
        empty = used & (held == 0)
        parts[turn] = np.where(empty if one_each and empty.any() else used, owed, -np.inf).argmax()
        held[parts[turn]] += 1
    return parts


def _in_natural_order(name: str) -> tuple[str, str]:
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name), name
