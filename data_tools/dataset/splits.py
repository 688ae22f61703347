"""Splitting by patient: supplied and checked, kept from an earlier dataset, or drawn."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from data_tools.dataset.draw import draw
from data_tools.errors import UserError, some
from data_tools.labels.splits import SPLIT_WORDS, SPLITS, split_names
from data_tools.notes import Notes
from data_tools.settings import DataSettings
from data_tools.status import has_finding, is_boxed, is_known, is_negative
from data_tools.tables import read_table, require

LEAKS = "images left out to prevent a leak"
_RANKS = {name: rank for rank, name in enumerate(SPLITS)}
_TRAIN = _RANKS["train"]
_VAL = _RANKS["val"]
_TEST = _RANKS["test"]
_SMALL_VALIDATION = 30  # images
_WORTH_REDRAWING = 1.5  # times as many images


def read_splits(path: Path) -> pd.Series:
    """The split of each group of a `group,split` table."""
    table = require(read_table(path, ["group", "split"]), path, ["group", "split"])
    table["split"] = split_names(table["split"], path)
    table = table[table["split"] != ""].drop_duplicates(["group", "split"])
    if (twice := table.duplicated("group")).any():
        raise UserError(f"{path}, row {twice.idxmax()}: group {table['group'][twice].iloc[0]} is in two splits.")
    return table.set_index("group")["split"]


def supplied_splits(images: pd.DataFrame, stated: pd.Series, table: Path | None) -> pd.Series:
    """For each image: from `table`, else as the labels state, else from its folders. Empty where none tells."""
    if table is None:
        return stated if (stated != "").any() else _splits_from_folders(images["file"])
    listed = read_splits(table)
    splits = images["group"].map(listed)
    if len(missing := images["group"][splits.isna()].unique()):
        raise UserError(
            f"{table} must list every group, and lacks {some(missing)}. It lists {some(listed.index, 3) or 'none'}. "
            "Add them, or check --group, and that a spreadsheet has not removed leading zeros. "
            "To keep an earlier dataset's splits and draw only the new patients, give --splits its folder."
        )
    return splits


def _splits_from_folders(files: pd.Series) -> pd.Series:
    def split_of(folder: str) -> str:
        return next((SPLIT_WORDS[part] for part in folder.split("/") if part in SPLIT_WORDS), "")

    folders = files.str.rpartition("/")[0].str.lower()
    return folders.map({folder: split_of(folder) for folder in folders.unique()})


def assign_splits(
    images: pd.DataFrame, supplied: pd.Series, settings: DataSettings, notes: Notes, earlier: pd.Series | None = None
) -> pd.DataFrame:
    """The images with their `split`, without those that would leak into a higher-ranking one.

    `earlier` gives splits by group, which those groups keep unless another is supplied.
    """
    rank = supplied.map(_RANKS)
    kept = images["group"].map({} if earlier is None else earlier.map(_RANKS))
    if rank.isna().all():
        rank = _draw_around(images, kept, settings.fractions, settings.split_seed, notes)
    else:
        rank = _complete(images, rank, kept, settings, notes)
    return images.loc[rank.index].assign(split=np.array(SPLITS)[rank])


def _complete(
    images: pd.DataFrame, rank: pd.Series, kept: pd.Series, settings: DataSettings, notes: Notes
) -> pd.Series:
    """Supplied ranks without their leaks, and with the splits that they lack."""
    if _validation_is_unusable(images, rank, settings):
        reason = f"its {(rank == _VAL).sum()} images were too few, so they joined training"
        notes.add("validation splits redrawn", ["val"], reason)
        rank = rank.mask(rank == _VAL, _TRAIN)
    rank = _highest(images, rank, notes)
    images = images.loc[rank.index]
    unplaced = rank.isna() & is_known(images["status"])
    notes.add("images put in training", images["image_id"][unplaced], "no split was supplied for them")
    rank = rank.fillna(_TRAIN).astype(int)

    missing = [part for part in (_VAL, _TEST) if settings.fractions[part] > 0 and not (rank == part).any()]
    pool = rank == _TRAIN
    if not missing or not pool.any():
        return rank
    shares = [share if part in missing else 0 for part, share in enumerate(settings.fractions)]
    shares[_TRAIN] = max(0, 1 - sum(shares))
    kept = kept.where(kept.isin([_TRAIN, *missing])).loc[rank.index[pool]]
    drawn = _draw_around(images[pool], kept, shares, settings.split_seed, notes)
    notes.add("splits drawn from training", [SPLITS[part] for part in missing], "none that can be used was supplied")
    return pd.concat([rank[~pool], drawn]).sort_index()


def _draw_around(images: pd.DataFrame, rank: pd.Series, shares: Sequence[float], seed: int, notes: Notes) -> pd.Series:
    """Draws the clusters that have no `rank` yet."""
    rank = _highest(images, rank, notes)
    images = images.loc[rank.index]
    fixed = rank.groupby(images["cluster"]).first().dropna()
    return pd.Series(draw(images, shares, seed, fixed), images.index)


def _highest(images: pd.DataFrame, rank: pd.Series, notes: Notes) -> pd.Series:
    """The highest rank in each image's cluster, NaN if it has none. Images of a lower rank are left out."""
    top = rank.groupby(images["cluster"]).transform("max")
    leaking = rank < top
    for name, number in _RANKS.items():
        notes.add(LEAKS, images["image_id"][leaking & (top == number)], f"their patient, or a copy, is also in {name}")
    return top[~leaking]


def _validation_is_unusable(images: pd.DataFrame, rank: pd.Series, settings: DataSettings) -> bool:
    """Small, and far smaller than one drawn from training would be."""
    known = rank[is_known(images["status"])]
    size = (known == _VAL).sum()
    drawn = (known <= _VAL).sum() * settings.fractions[_VAL]
    return bool(0 < size < _SMALL_VALIDATION and drawn >= _WORTH_REDRAWING * size)


def fixed_subset(images: pd.DataFrame, negatives: float, seed: int, notes: Notes) -> pd.DataFrame:
    """In every split, all images with a finding and `negatives` negative images for each."""
    keep = has_finding(images["status"])
    for split in SPLITS:
        inside = images["split"] == split
        pool = images[inside & is_negative(images["status"])]
        count = min(len(pool), round(negatives * (keep & inside).sum()))
        keep[pool.sample(count, random_state=seed).index] = True
    reason = f"outside the fixed subset of {negatives:g} negatives to each finding; prevalence is artificial"
    notes.add("images left out", images["image_id"][~keep], reason)
    return images[keep]


def split_problems(images: pd.DataFrame, splits: Sequence[str] = SPLITS) -> list[str]:
    """What keeps any of `splits` from being trained on or scored. Only training needs a negative image."""
    needs = [
        ("a finding", has_finding, list(splits)),
        ("a box", is_boxed, list(splits)),
        ("a negative image", is_negative, [split for split in splits if split == "train"]),
    ]
    problems = []
    for words, predicate, needing in needs:
        having = images.loc[predicate(images["status"]), ["split", "cluster"]]
        lacking = [split for split in needing if not (having["split"] == split).any()]
        if len(having) and lacking:
            count = having["cluster"].nunique()
            too_few = f"At least {len(SPLITS)} such patients are needed, one for each split, and there are {count}."
            fix = too_few if count < len(SPLITS) else "Move some there with --splits, or choose another split_seed."
            problems.append(f"No patient with {words} is in {' or '.join(lacking)}. {fix}")
    return problems
