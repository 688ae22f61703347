"""Pairs that their signatures leave in doubt are decoded again, and compared pixel by pixel."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from data_tools.dataset.decoding import Wanted, by_file, decode
from data_tools.dataset.likeness import BEYOND_DOUBT
from data_tools.errors import UserError
from data_tools.parallel import map_on_all_cores
from data_tools.pixels.difference import difference
from data_tools.pixels.fingerprint import Content, grey_views

# For rows of a table of images, the `grey_views` of each.
ViewReader = Callable[[list[int]], dict[int, list[np.ndarray]]]

_BATCH = 256  # pairs decoded at once
_PATIENCE = 0.01  # pairs in a row without a copy, for each signature, after which the rest are given up

# `lookalikes` is the correlation of an outline with those of other people. The higher it is, the less may differ.
_LOOKALIKES = (0.6, 0.8, 0.98)
_LARGEST_DIFFERENCE = (0.06, 0.038, 0.022)
_LEAST_DETAIL = 0.4

# Resizing changes a grainy image everywhere. If nothing else is like it, detail that agrees everywhere is enough.
_GRAINY_LOOKALIKES = 0.55
_GRAINY_DETAIL = 0.88

# Two flat images have no noise to tell them apart, and a head rest is the same for everyone.
_FLAT_LOOKALIKES = 0.92
_FLAT_DETAIL = 0.98

# Between two tiny images, what tells close look-alikes apart may be a single faint pixel.
_TINY_SIDE = 64
_TINY_LOOKALIKES = 0.97

# The signatures of two small images can agree on their edges alone, so the pixels may overrule them. A label or a
# change of contrast must not, which leaves the detail as it was. Between tiny look-alikes even that is too much.
_OVERRULING_DIFFERENCE = 0.15
_OVERRULING_DETAIL = 0.8
_TINY_OVERRULING_LOOKALIKES = 0.75
_TINY_OVERRULING_DIFFERENCE = 0.06


def copies_in(pairs: pd.DataFrame, signatures: np.ndarray, row_of: np.ndarray, read: ViewReader) -> pd.DataFrame:
    """The copies among pairs of `compare_neighbours`. `row_of` gives the image of each signature.

    The most promising doubtful pairs come first, so that a set without copies costs one batch, or 1% of a large set.
    """
    both_small = signatures["small"][pairs["one"]] & signatures["small"][pairs["other"]]
    settled = pairs["copy"] & (~both_small | (pairs["likeness"] >= BEYOND_DOUBT))
    doubtful = pairs[~settled].sort_values("distance_ratio", kind="stable")
    is_copy = doubtful["copy"].to_numpy(copy=True)
    fruitless = 0
    for start in range(0, len(doubtful), _BATCH):
        batch = slice(start, start + _BATCH)
        is_copy[batch] = _look_at(doubtful.iloc[batch], signatures, row_of, read)
        fruitless = 0 if is_copy[batch].any() else fruitless + _BATCH
        if fruitless > _PATIENCE * len(signatures):
            break
    return pd.concat([pairs[settled], doubtful[is_copy]])


def views_from_files(root: Path, images: pd.DataFrame, rows: list[int]) -> dict[int, list[np.ndarray]]:
    """A ViewReader, given the first two arguments."""
    results = map_on_all_cores(partial(_views_in_file, root), by_file(images["file"], images["frame"], rows))
    return {row: views for found in results for row, views in found.items()}


def _views_in_file(root: Path, wanted: Wanted) -> dict[int, list[np.ndarray]]:
    with suppress(UserError):  # it has gone since the scan, which whatever needs its pixels will report
        return {row: grey_views(frame) for row, frame in decode(root, wanted)}
    return {}


def _look_at(pairs: pd.DataFrame, signatures: np.ndarray, row_of: np.ndarray, read: ViewReader) -> list[bool]:
    ends = pairs[["one", "other"]].to_numpy()
    views = read(np.unique(row_of[ends]).tolist())

    def is_copy(pair: np.ndarray, lookalikes: float, signatures_agree: bool) -> bool:
        if not all(row in views for row in row_of[pair]):
            return signatures_agree
        one, other = (views[row_of[end]][int(signatures["windowed"][end])] for end in pair)
        if signatures_agree:
            return not _overruled(one, other, lookalikes)
        flat = signatures["content"][pair].max() < Content.TEXTURED
        return _same_image(one, other, lookalikes, flat)

    return list(map(is_copy, ends, pairs["lookalikes"], pairs["copy"], strict=True))


def _both_tiny(one: np.ndarray, other: np.ndarray) -> bool:
    return max(*one.shape, *other.shape) < _TINY_SIDE


def _overruled(one: np.ndarray, other: np.ndarray, lookalikes: float) -> bool:
    found = difference(one, other)
    if _both_tiny(one, other) and lookalikes > _TINY_OVERRULING_LOOKALIKES:
        return found.largest > _TINY_OVERRULING_DIFFERENCE
    return found.largest > _OVERRULING_DIFFERENCE and found.detail < _OVERRULING_DETAIL


def _same_image(one: np.ndarray, other: np.ndarray, lookalikes: float, flat: bool) -> bool:
    if _both_tiny(one, other) and lookalikes > _TINY_LOOKALIKES:
        return False
    found = difference(one, other)
    if flat and (lookalikes > _FLAT_LOOKALIKES or found.detail < _FLAT_DETAIL):
        return False
    if not flat and lookalikes <= _GRAINY_LOOKALIKES and found.detail >= _GRAINY_DETAIL:
        return True
    allowed = float(np.interp(lookalikes, _LOOKALIKES, _LARGEST_DIFFERENCE))
    return found.largest <= allowed and found.detail >= _LEAST_DETAIL
