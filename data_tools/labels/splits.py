"""The names of splits, as labels and folders spell them."""

from pathlib import Path

import pandas as pd

from data_tools.errors import UserError

SPLITS = ["train", "val", "test"]  # in rising rank
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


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
