"""The record of everything that `prepare` skipped, clipped, dropped or decided."""

from collections.abc import Iterable

import pandas as pd


class Notes:
    def __init__(self) -> None:
        self._rows: list[tuple[str, str, str, str]] = []

    def add(self, what: str, items: Iterable[object], reason: str, images: Iterable[str] | None = None) -> None:
        """For items that are not images themselves, `images` has the ID of the one that each is about."""
        if images is None:
            self._rows += [(what, str(item), reason, "") for item in items]
        else:
            self._rows += [(what, str(item), reason, image) for item, image in zip(items, images, strict=True)]

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self._rows, columns=["what", "item", "reason", "image_id"], dtype=str)
