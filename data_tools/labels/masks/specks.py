"""Regions that are too small for a box."""

from pathlib import Path

import pandas as pd

from data_tools.labels.label_file import Context
from data_tools.labels.source import State


def without_specks(rows: pd.DataFrame, context: Context) -> pd.DataFrame:
    least = context.settings.min_mask_area
    drawn = rows["state"] == State.BOX
    specks = drawn & (rows["area"] < least)
    names = [Path(where).name for where in rows["where"][specks]]
    context.notes.add("mask specks ignored", names, f"under {least} pixels (min_mask_area)")
    kinds = pd.MultiIndex.from_frame(rows[["name", "slice", "class"]])
    beside_box = kinds.isin(kinds[drawn & ~specks])
    return rows.assign(state=rows["state"].mask(specks, State.POSITIVE.value))[~(specks & beside_box)]
