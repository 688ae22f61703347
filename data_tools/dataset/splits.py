"""Splitting by patient: drawn and stratified, or supplied and checked."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from data_tools.errors import UserError, some
from data_tools.labels.splits import SPLIT_WORDS, SPLITS, split_names
from data_tools.notes import Notes
from data_tools.settings import DataSettings
from data_tools.tables import read_table, require

SMALL_VALIDATION = 30  # images


def splits_from_table(path: Path, groups: pd.Series) -> pd.Series:
    table = require(read_table(path, ["group", "split"]), path, ["group", "split"])
    table = table.assign(split=split_names(table["split"], path))[lambda rows: rows["split"] != ""]
    table = table.drop_duplicates(["group", "split"])
    if (twice := table.duplicated("group")).any():
        raise UserError(f"{path}, row {twice.idxmax()}: group {table['group'][twice].iloc[0]} is in two splits.")
    splits = groups.map(table.set_index("group")["split"])
    if len(missing := groups[splits.isna()].unique()):
        raise UserError(
            f"{path} must list every group, and lacks {some(missing)}. It lists {some(table['group'], 3) or 'none'}. "
            "Add them, or check --group, and that a spreadsheet has not removed leading zeros."
        )
    return splits


def splits_from_folders(files: pd.Series) -> pd.Series:
    folders = files.str.rpartition("/")[0].str.lower()
    words = {path: [SPLIT_WORDS[p] for p in path.split("/") if p in SPLIT_WORDS] for path in folders.unique()}
    return folders.map({path: found[0] if found else "" for path, found in words.items()})


def draw(images: pd.DataFrame, shares: Sequence[float], seed: int) -> np.ndarray:
    """The part, by its number in `shares`, that each image goes to. A `cluster` is never divided.

    Clusters are stratified by their rarest kind of image. Every part gets one of each stratum before
    any gets two.
    """
    kind = images["status"] + ":" + images["label"]
    if "patient_ill" in images:
        kind = kind.mask(images["patient_ill"] & (images["status"] == "unknown"), "ill")
    kinds = pd.DataFrame({"cluster": images["cluster"], "kind": kind}).drop_duplicates()
    kinds["count"] = kinds["kind"].map(kinds["kind"].value_counts())
    kinds["bland"] = kinds["kind"].str.startswith("unknown") * 2 + kinds["kind"].str.startswith("negative")
    strata = kinds.sort_values(["bland", "count", "kind"]).drop_duplicates("cluster")
    # Rare combinations of classes share a stratum, or each would go wholly to training.
    rare = (strata["kind"].map(strata["kind"].value_counts()) < 3) & (strata["bland"] == 0)
    strata.loc[rare, "kind"] = "a rare kind"

    random, wanted = np.random.default_rng(seed), np.array(shares) / sum(shares)
    given, part = np.zeros(len(shares)), {}
    for _, members in strata.groupby("kind")["cluster"]:
        here = np.zeros(len(shares))
        for cluster in random.permutation(sorted(members)):
            owed = wanted * (given.sum() + 1) - given + 10 * (here == 0) * (len(members) >= (wanted > 0).sum())
            part[cluster] = chosen = int(np.where(wanted > 0, owed, -np.inf).argmax())
            given[chosen] += 1
            here[chosen] += 1
    return images["cluster"].map(part).to_numpy(int)


def assign_splits(images: pd.DataFrame, supplied: pd.Series, settings: DataSettings, notes: Notes) -> pd.DataFrame:
    """The images with their `split`, without those that would leak into a higher-ranking one."""
    rank = supplied.map({name: number for number, name in enumerate(SPLITS)})
    if rank.isna().all():
        return images.assign(split=np.array(SPLITS)[draw(images, settings.fractions, settings.split_seed)])

    images = images.assign(rank=rank)
    if _validation_is_unusable(images, settings):
        count = int((rank == 1).sum())
        notes.add("validation splits redrawn", ["val"], f"its {count} images were too few, so they joined training")
        images["rank"] = rank = rank.mask(rank == 1, 0)
    top = rank.groupby(images["cluster"]).transform("max")
    for number, name in enumerate(SPLITS):
        leaking = images["image_id"][(rank < top) & (top == number)]
        notes.add("images left out to prevent a leak", leaking, f"their patient, or a copy, is also in {name}")
    unplaced = top.isna() & (images["status"] != "unknown")
    notes.add("images put in training", images["image_id"][unplaced], "no split was supplied for them")
    images = images.assign(rank=top.fillna(0).astype(int))[~(rank < top)]

    missing = [n for n in (1, 2) if settings.fractions[n] > 0 and not (images["rank"] == n).any()]
    if missing and (pool := images["rank"] == 0).any():
        shares = np.array([settings.fractions[n] * (n in missing) for n in range(3)])
        shares[0] = 1 - shares.sum()
        images.loc[pool, "rank"] = draw(images[pool], shares.tolist(), settings.split_seed)
        notes.add("splits drawn from training", [SPLITS[n] for n in missing], "none that can be used was supplied")
    return images.assign(split=np.array(SPLITS)[images["rank"]]).drop(columns="rank")


def _validation_is_unusable(images: pd.DataFrame, settings: DataSettings) -> bool:
    """Small, and far smaller than one drawn from training would be."""
    known = images["rank"][images["status"] != "unknown"]
    size, drawn = (known == 1).sum(), (known <= 1).sum() * settings.fractions[1]
    return bool(0 < size < SMALL_VALIDATION and drawn >= 1.5 * size)


def fixed_subset(images: pd.DataFrame, negatives: float, seed: int, notes: Notes) -> pd.DataFrame:
    """In every split, all positives and `negatives` negative images for each."""
    keep = images["status"].isin(["boxed", "positive"])
    for split in SPLITS:
        inside = images["split"] == split
        pool = images[inside & (images["status"] == "negative")]
        count = min(len(pool), round(negatives * (keep & inside).sum()))
        keep[pool.sample(count, random_state=seed).index] = True
    reason = f"outside the fixed subset of one positive to {negatives:g} negatives; prevalence is artificial"
    notes.add("images left out", images["image_id"][~keep], reason)
    return images[keep]


def split_problems(images: pd.DataFrame, splits: Sequence[str] = SPLITS) -> list[str]:
    """What keeps any of `splits` from being trained on or scored."""
    problems = []
    kinds = {"with a finding": ["boxed", "positive"], "with a box": ["boxed"], "with a negative image": ["negative"]}
    for words, states in kinds.items():
        having = images[images["status"].isin(states)]
        if len(having) and (lacking := [split for split in splits if not (having["split"] == split).any()]):
            count = having["cluster"].nunique()
            fix = f"At least 3 such patients are needed, one for each split, and there are {count}."
            problems.append(
                f"No patient {words} is in {' or '.join(lacking)}. {fix if count < 3 else 'Move some there.'}"
            )
    return problems


def supplied_splits(images: pd.DataFrame, stated: pd.Series, table: Path | None) -> pd.Series:
    if table is not None:
        return splits_from_table(table, images["group"])
    return stated if (stated != "").any() else splits_from_folders(images["file"])
