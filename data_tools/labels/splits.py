"""The names of splits, as labels and folders spell them."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from data_tools.catalogue.names import words_in
from data_tools.errors import UserError
from data_tools.labels.source import Source, State

SPLITS = ["train", "val", "test"]  # in rising rank
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_MOST_TWICE = 0.1  # of the images; files that share more, as train.csv and blood_test.csv may, are no splits


def split_names(cells: pd.Series, path: Path | str, from_one: bool = False) -> pd.Series:
    """Numbers count from 0, unless `from_one` or the numbers themselves show otherwise."""
    words = cells.str.lower().str.replace(r"[.,]0*$", "", regex=True)
    first = int(from_one or (words == "3").any() and not (words == "0").any())
    names = words.map({"": "", **SPLIT_WORDS, **{str(code): name for code, name in enumerate(SPLITS, first)}})
    if (odd := names.isna()).any():
        raise UserError(
            f"{path}, row {odd.idxmax()}: '{cells[odd].iloc[0]}' is not a split. Use train, val, test or 0, 1, 2."
        )
    return names


def stated_splits(rows: pd.DataFrame, sources: Sequence[Source]) -> pd.Series:
    """By image, for those that have one. An image that is listed on two sides goes to the higher."""
    stated = rows[rows["split"] != ""]
    if stated.empty:
        stated = _by_file_names(rows, sources)
    return stated.sort_values("split", key=lambda names: names.map(SPLITS.index)).groupby("image")["split"].last()


def _by_file_names(rows: pd.DataFrame, sources: Sequence[Source]) -> pd.DataFrame:
    """As in train.csv and test.csv. A competition's train.csv is no split, since no other file has labels."""
    names = {number: _split_in(source.path.stem) for number, source in enumerate(sources) if source.path.is_file()}
    labelled = rows[rows["state"] != State.SILENT]
    stated = pd.DataFrame({"image": labelled["image"], "split": labelled["source"].map(names)})
    stated = stated.dropna().drop_duplicates()
    twice = stated.duplicated("image", keep=False).groupby(stated["split"]).mean()
    return stated if len(twice) > 1 and twice.max() <= _MOST_TWICE else rows.iloc[:0]


def _split_in(name: str) -> str | None:
    splits = {SPLIT_WORDS[word] for word in words_in(name) if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None
