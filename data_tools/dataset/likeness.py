"""Which signatures (data_tools/pixels/fingerprint.py) are of one image. benchmarks/copies.py measures both errors."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from data_tools.dataset.nearest import nearest
from data_tools.pixels.fingerprint import ORIENTATIONS, Content, orientations

# All are correlations. Compression spoils texture and keeps the outline, and a change of contrast does the
# opposite, so the closer two outlines are, the less is asked of the texture.
_OUTLINE = (0.75, 0.90, 0.98, 0.998)  # under the first, two images are never copies
_FINE = (0.90, 0.72, 0.50, 0.42)  # what is needed at each of those outlines
# Where one image is small, the fine map is mostly its edges, which different people share. So it must agree more,
_SMALL_FINE = 0.65
_SMALL_COARSE = 0.88  # or else the coarse map must.
# Smooth images lose their texture to compression, and small ones to resizing. But they can stand out from their
# background, which is how alike an image is to its third most alike neighbour: the first two may be copies.
_SAME_OUTLINE = 0.99  # is enough
_PLAIN_BACKGROUND = 0.78  # against this background of outlines.
_SMALL_BACKGROUND = 0.42  # For small images, in the mean of the outline and the coarse map: against this background,
_SMALL_MARGIN = 0.33  # a pair needs this much more
_CHUNK = 20_000  # pairs compared at once


def _block_orders() -> np.ndarray:
    """`[8, 8]`: for each orientation of an image, which block of its signature comes to stand where."""
    views = orientations(np.arange(4).reshape(2, 2))
    return np.array([[views.tolist().index(view) for view in orientations(turned).tolist()] for turned in views])


_ORDERS = _block_orders()


def copies_among(signatures: np.ndarray, rows: np.ndarray, kinds: Sequence[np.ndarray]) -> pd.DataFrame:
    """Pairs of `rows` that are copies, and differ in every one of `kinds`: `one`, `other` and their `likeness`.

    `kinds` have a value for each signature. Of an image with many copies, only the few nearest are found.
    """
    if signatures["windowed"][rows].sum() * 2 >= len(rows):  # all are scans, so none is an export of another
        rows = rows[~signatures["windowed"][rows]]
    rows = rows[signatures["content"][rows] > Content.BLANK]
    if not len(rows):
        return pd.DataFrame({"one": rows, "other": rows, "likeness": np.empty(0)})
    neighbours = nearest(signatures["key"][rows], [kind[rows] for kind in kinds])
    exists = neighbours >= 0
    one = rows[np.nonzero(exists)[0]]
    other = rows[neighbours[exists]]
    outline = _at_best(_outline_correlation, signatures["outline"], one, other)

    def third_best(alike: np.ndarray) -> np.ndarray:
        table = np.ones((len(signatures), neighbours.shape[1]), np.float32)
        table[one, np.nonzero(exists)[1]] = alike
        return np.sort(table, axis=1)[:, -3]

    background = third_best(outline)
    small_background = np.ones_like(background)
    if signatures["small"][rows].any():
        small_background = third_best((outline + _at_best(_texture_correlation, signatures["coarse"], one, other)) / 2)

    pairs = pd.DataFrame({"one": np.minimum(one, other), "other": np.maximum(one, other)})
    pairs = pairs[outline >= _OUTLINE[0]].drop_duplicates()
    ends = pairs.to_numpy()
    likeness = np.empty(len(pairs))
    for part in _chunks(len(pairs)):
        first, second = ends[part].T
        likeness[part] = _confirm(
            signatures[first],
            signatures[second],
            background=background[ends[part]].max(1, keepdims=True),
            small_background=small_background[ends[part]].max(1, keepdims=True),
        )
    return pairs.assign(likeness=likeness)[likeness > 0]


def _at_best(
    correlation: Callable[[np.ndarray, np.ndarray], np.ndarray], bits: np.ndarray, one: np.ndarray, other: np.ndarray
) -> np.ndarray:
    """The correlation of pairs of rows, each in the orientation where it is highest."""
    found = np.empty(len(one), np.float32)
    for part in _chunks(len(one)):
        found[part] = correlation(bits[one[part]], bits[other[part]]).max(1)
    return found


def _chunks(count: int) -> list[slice]:
    return [slice(start, start + _CHUNK) for start in range(0, count, _CHUNK)]


def _confirm(one: np.ndarray, other: np.ndarray, background: np.ndarray, small_background: np.ndarray) -> np.ndarray:
    """The mean of the outlines' and the fine textures' correlation for copies, and 0 for other pairs."""
    outline = _outline_correlation(one["outline"], other["outline"])
    coarse = _texture_correlation(one["coarse"], other["coarse"])
    fine = _texture_correlation(one["fine"], other["fine"])

    fine_agrees = fine >= np.interp(outline, _OUTLINE, _FINE)
    stands_out = (small_background <= _SMALL_BACKGROUND) & ((outline + coarse) / 2 >= small_background + _SMALL_MARGIN)
    small_agrees = fine_agrees & (fine >= _SMALL_FINE) | (coarse >= _SMALL_COARSE) | stands_out
    agrees = np.where((one["small"] | other["small"])[:, None], small_agrees, fine_agrees)
    agrees |= (outline >= _SAME_OUTLINE) & (background <= _PLAIN_BACKGROUND)
    # Between two flat images the texture is only the edges over again, and confirms nothing.
    textured = np.maximum(one["content"], other["content"]) == Content.TEXTURED
    return (agrees * (outline >= _OUTLINE[0]) * (outline + fine) / 2).max(1) * textured


def _agreement(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """`[N, 8]`: in each orientation, the share of bits that agree less the share that differ.

    For signs of random projections that is 2 / pi * arcsin(correlation).
    """
    differing = [np.bitwise_count(one[:, order] ^ other).sum((1, 2), dtype=np.uint16) for order in _ORDERS]
    return 1 - 2 * np.column_stack(differing).astype(np.float32) / (ORIENTATIONS * 64 * one.shape[2])


def _texture_correlation(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Without its sign, since an image's negative is a copy too."""
    return np.abs(np.sin(_agreement(one, other) * np.pi / 2))


def _outline_correlation(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Each bit is the XOR of two signs, which squares the agreement."""
    return np.sin(np.sqrt(_agreement(one, other).clip(0)) * np.pi / 2)
