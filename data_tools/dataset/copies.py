"""The copies within a dataset: exact, near (re-saved, resized, mirrored), or augmented by Roboflow."""

import numpy as np
import pandas as pd

from data_tools.dataset.clusters import components, links_to_first, without_placeholders
from data_tools.dataset.likeness import BEYOND_DOUBT, compare_neighbours
from data_tools.dataset.second_look import ViewReader, copies_in
from data_tools.dataset.signatures import Signatures
from data_tools.status import is_known, is_negative

_ROBOFLOW_SOURCE = r"([^/]+)\.rf\.[0-9a-zA-Z]+\.\w+$"
_CROWD = 10  # patients. So many who are alike short of that have the scanner in common, and not an image


def find_copies(images: pd.DataFrame, signatures: Signatures, read: ViewReader) -> pd.DataFrame:
    """Pairs of `image_id` and `other_id`, with their `kind` and whether their labels conflict.

    Only exact copies are looked for within a group, whose neighbouring slices are alike anyway.
    """
    images = images.reset_index(drop=True)
    hashes = images["pixel_hash"]
    found = {
        "exact": links_to_first(hashes.where(hashes.isin(signatures.telling()), "")),
        "near": _near(images, signatures, read),
        "augmented": _augmented(images),
    }
    tables = [pd.DataFrame(np.sort(ends), columns=["one", "other"]).assign(kind=kind) for kind, ends in found.items()]
    pairs = pd.concat(tables).drop_duplicates(["one", "other"]).reset_index(drop=True)
    described = images[["image_id", "status", "label"]]
    one = described.iloc[pairs["one"]].reset_index(drop=True)
    other = described.iloc[pairs["other"]].reset_index(drop=True)
    known = is_known(one["status"]) & is_known(other["status"])
    differ = (one["label"] != other["label"]) | (is_negative(one["status"]) != is_negative(other["status"]))
    return pd.DataFrame(
        {
            "image_id": one["image_id"],
            "other_id": other["image_id"],
            "kind": pairs["kind"],
            "labels_conflict": known & differ,
        }
    )


def _near(images: pd.DataFrame, signatures: Signatures, read: ViewReader) -> np.ndarray:
    """`[M, 2]` rows of `images`."""
    distinct = images["pixel_hash"].drop_duplicates()
    row_of = distinct.index.to_numpy()[pd.Index(distinct).get_indexer(signatures.hashes)]
    group_of = pd.factorize(images["group"])[0].astype(np.int32)

    pairs = compare_neighbours(signatures.values, np.arange(len(row_of)), [group_of[row_of]])
    found = [copies_in(pairs, signatures.values, row_of, read)]
    # The copies of one image can crowd each other out and form separate families. So look again between families.
    while len(found[-1]):
        ends = row_of[pd.concat(found)[["one", "other"]].to_numpy()]
        family_of = components(len(images), ends)
        members = np.flatnonzero(np.isin(row_of, ends))
        pairs = compare_neighbours(signatures.values, members, [group_of[row_of], family_of[row_of]], whole=False)
        found.append(copies_in(pairs, signatures.values, row_of, read))

    ranked = pd.concat(found).sort_values("likeness", ascending=False, kind="stable")
    ends = row_of[ranked[["one", "other"]].to_numpy()]
    ends = _without_crowds(ends, ranked["likeness"].to_numpy() >= BEYOND_DOUBT, group_of)
    # A copy of a slice may pass for its neighbours too. Between two groups, an image keeps only its best partner.
    claims = pd.DataFrame({"image": ends.ravel(), "group": group_of[ends[:, ::-1].ravel()]})
    best = ends[~claims.duplicated().to_numpy().reshape(-1, 2).any(1)]
    return np.unique(np.sort(best), axis=0)


def _without_crowds(ends: np.ndarray, certain: np.ndarray, group_of: np.ndarray) -> np.ndarray:
    """One wrong tie costs little, and a chain of them a whole split. So doubtful pairs may not chain many patients."""
    patient_of = components(len(group_of), group_of[ends[certain]])[group_of]
    family_of = components(len(group_of), ends)
    patients = pd.Series(patient_of).groupby(family_of).transform("nunique").to_numpy()
    return ends[certain | (patients[ends[:, 0]] < _CROWD)]


def _augmented(images: pd.DataFrame) -> np.ndarray:
    """Roboflow names every crop, rotation and mosaic of an image SOURCE.rf.HASH."""
    named = images["image_id"][images["image_id"].str.contains(".rf.", regex=False)]
    sources = named.str.extract(_ROBOFLOW_SOURCE)[0].reindex(images.index).fillna("")
    return links_to_first(without_placeholders(sources, images["group"]))
