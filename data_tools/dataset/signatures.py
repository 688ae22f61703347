"""The signatures of a dataset's images, kept under their pixel hashes."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from data_tools.catalogue.scan import sketches
from data_tools.errors import UserError
from data_tools.files import atomic
from data_tools.pixels.fingerprint import SIGNATURE, Content

_CHUNK = 20_000  # images, so that their sketches are never all held twice


@dataclass(frozen=True)
class Signatures:
    hashes: pd.Series  # for each signature, the `pixel_hash` of its image. A scan has two signatures
    values: np.ndarray  # of SIGNATURE

    @classmethod
    def of(cls, images: pd.DataFrame) -> Signatures:
        """From the `pixel_hash` and `sketch` of each image. Equal images are kept once."""
        distinct = images.loc[images["pixel_hash"] != "", ["pixel_hash", "sketch"]].drop_duplicates("pixel_hash")
        values = np.empty(2 * len(distinct), SIGNATURE)
        counts = np.zeros(len(distinct), int)
        for start in range(0, len(distinct), _CHUNK):
            both = sketches(distinct.iloc[start : start + _CHUNK]).view(SIGNATURE)
            present = both["content"] != Content.ABSENT
            filled = counts.sum()
            values[filled : filled + present.sum()] = both[present]
            counts[start : start + _CHUNK] = present.sum(1)
        return cls(distinct["pixel_hash"].repeat(counts).reset_index(drop=True), values[: counts.sum()])

    @classmethod
    def load(cls, path: Path) -> Signatures:
        try:
            with np.load(path) as arrays:
                return cls(pd.Series(arrays["hashes"].astype(str), dtype=str), arrays["values"].view(SIGNATURE))
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise UserError(f"{path} is damaged ({error}). Copy it again, or make its folder again.") from error

    def save(self, path: Path) -> None:
        with atomic(path) as partial, partial.open("wb") as file:
            np.savez(file, hashes=self.hashes.to_numpy(bytes), values=self.values)

    def only(self, hashes: pd.Series) -> Signatures:
        kept = self.hashes.isin(hashes).to_numpy()
        return self if kept.all() else Signatures(self.hashes[kept].reset_index(drop=True), self.values[kept])

    def telling(self) -> pd.Series:
        """The hashes of the images that are not nearly blank. Different people can have the others in common."""
        return self.hashes[self.values["content"] > Content.BLANK]
