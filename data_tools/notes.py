"""The record of everything that `prepare` skipped, clipped, dropped or decided."""

from collections.abc import Iterable

import pandas as pd


class Notes:
    def __init__(self) -> None:
        self._rows: list[tuple[str, str, str]] = []

    def add(self, what: str, items: Iterable[object], reason: str) -> None:
        self._rows += [(what, str(item), reason) for item in items]

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows, columns=["what", "item", "reason"], dtype=str)
