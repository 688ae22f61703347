"""What a run keeps of the images that it saw, so that none of them is later scored as new."""

from pathlib import Path

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.files import read_text, write_text

SEEN_FILES = ("seen.txt",)


def write_seen(folder: Path, dataset: Dataset, rows: np.ndarray) -> None:
    hashes = set(dataset.images["pixel_hash"].iloc[rows]) - {""}
    write_text(folder / "seen.txt", "\n".join(sorted(hashes)))


def seen_images(folder: Path, dataset: Dataset) -> pd.Series:
    """The `image_id` of each of the dataset's images that the run in `folder` trained or validated on."""
    hashes = set(read_text(folder / "seen.txt").split())
    return dataset.images["image_id"][dataset.images["pixel_hash"].isin(hashes)]
