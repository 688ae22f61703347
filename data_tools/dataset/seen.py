"""What a run keeps of the images that it saw, so that none of them, and no copy of one, is later scored as new."""

import hashlib
from dataclasses import dataclass
from functools import reduce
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
_ONLY_VALIDATED = "v"  # before a pixel hash


@dataclass(frozen=True)
class Inherited:
    """What a run that is fine-tuned has seen already."""

    folder: Path
    only_validated: set[str]


def write_seen(folder: Path, dataset: Dataset, rows: np.ndarray, inherited: Inherited | None = None) -> None:
    images = dataset.images.iloc[rows]
    digests = set(images["pixel_hash"].unique())
    trained = set(images["pixel_hash"][images["split"] == "train"].unique())
    validated = digests - trained
    if inherited:
        earlier = {each for each in _digests(inherited.folder) if not each.startswith(_ONLY_VALIDATED)}
        validated = (validated - earlier | inherited.only_validated) - trained
        digests |= earlier
    digests |= {_ONLY_VALIDATED + each for each in validated - {""}}
    for examinations in _examinations(images):
        digests |= set(without_placeholders(examinations, images["group"]).unique())
    write_text(folder / _DIGESTS, "\n".join(sorted(digests - {""})))
    parts = []
    if inherited and (inherited.folder / _SIGNATURES).is_file():
        parts.append(Signatures.load(inherited.folder / _SIGNATURES))
    try:
        parts.append(dataset.signatures(rows))
    except UserError as error:  # at the end of training, this must not cost the run
        say(f"Only exact copies of the training images will be recognised in external data. {error}")
    if parts:
        reduce(_joined, parts).save(folder / _SIGNATURES)


def only_validated(folder: Path) -> set[str]:
    """The pixel hashes of the images that the run and its ancestors validated on, and never trained on."""
    return {each.removeprefix(_ONLY_VALIDATED) for each in _digests(folder) if each.startswith(_ONLY_VALIDATED)}


def _digests(folder: Path) -> list[str]:
    return read_text(folder / _DIGESTS).split()


def _joined(first: Signatures, second: Signatures) -> Signatures:
    new = second.only(second.hashes[~second.hashes.isin(first.hashes)])
    return Signatures(pd.concat([first.hashes, new.hashes], ignore_index=True), np.append(first.values, new.values))


def seen_images(folder: Path, dataset: Dataset) -> pd.Series:
    """The `image_id` of each of the dataset's images that the run in `folder` trained or validated on.

    Copies of those count, and other images of their DICOM series and studies. Nearly blank images do not.
    """
    images = dataset.images
    digests = _digests(folder)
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
