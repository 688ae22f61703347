"""What a run keeps of the images that it saw, so that none of them, and no copy of one, is later scored as new."""

import hashlib
from pathlib import Path

import numpy as np
import pandas as pd

from data_tools.console import say
from data_tools.dataset.clusters import without_placeholders
from data_tools.dataset.folder import Dataset
from data_tools.dataset.likeness import compare_neighbours
from data_tools.dataset.signatures import Signatures
from data_tools.errors import UserError
from data_tools.files import read_text, write_text

_DIGESTS = "seen.txt"  # of pixels, and of DICOM UIDs
_SIGNATURES = "seen.npz"  # runs of format 1 have none
SEEN_FILES = (_DIGESTS, _SIGNATURES)
# Only a long UID is unique in the world, and too hard to guess from its digest. A patient ID is neither.
_UID = r"(?<![\d.])([012]\.\d[\d.]{27,}\d)"


def write_seen(folder: Path, dataset: Dataset, rows: np.ndarray) -> None:
    images = dataset.images.iloc[rows]
    digests = set(images["pixel_hash"].unique())
    for examinations in _examinations(images):
        digests |= set(without_placeholders(examinations, images["group"]).unique())
    write_text(folder / _DIGESTS, "\n".join(sorted(digests - {""})))
    try:
        signatures = dataset.signatures(rows)
    except UserError as error:  # at the end of training, this must not cost the run
        say(f"Only exact copies of the training images will be recognised in external data. {error}")
    else:
        signatures.save(folder / _SIGNATURES)


def seen_images(folder: Path, dataset: Dataset) -> pd.Series:
    """The `image_id` of each of the dataset's images that the run in `folder` trained or validated on.

    Copies of those count, and other images of their DICOM series and studies. Nearly blank images do not.
    """
    images = dataset.images
    digests = read_text(folder / _DIGESTS).split()
    signatures = dataset.signatures(np.arange(len(images)))
    hashes = images["pixel_hash"]
    seen = hashes.isin(digests) & hashes.isin(signatures.telling())
    for examinations in _examinations(images):
        seen |= examinations.isin(digests)
    if (folder / _SIGNATURES).is_file():
        seen |= hashes.isin(_copies_of(Signatures.load(folder / _SIGNATURES), signatures))
    return images["image_id"][seen]


def _copies_of(known: Signatures, new: Signatures) -> pd.Series:
    """The hashes of the `new` images that are copies of `known` ones."""
    both = np.concatenate([new.values, known.values])
    rows = np.arange(len(both))
    pairs = compare_neighbours(both, rows, [rows < len(new.values)])
    return new.hashes.iloc[pairs["one"][pairs["copy"]]]  # the lower row of each pair


def _examinations(images: pd.DataFrame) -> list[pd.Series]:
    """For the series and for the study, a digest of each image's UID. Empty where it has none."""
    found = []
    for column in images.columns.intersection(["series", "study_uid"]):
        names = images[column].drop_duplicates()
        uids = names.str.extract(_UID)[0].dropna()
        digests = {names[row]: "u" + hashlib.sha256(uid.encode()).hexdigest()[:20] for row, uid in uids.items()}
        found.append(images[column].map(dict.fromkeys(names, "") | digests))
    return found
