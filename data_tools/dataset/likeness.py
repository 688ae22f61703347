"""Which signatures (data_tools/pixels/fingerprint.py) are of one image. benchmarks/copies.py measures both errors."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from data_tools.dataset.nearest import nearest
from data_tools.pixels.fingerprint import ORIENTATIONS, Content, orientations

BEYOND_DOUBT = 0.95  # likeness

# All of these are correlations. An image's background is the mean of outline and coarse map with the third most
# alike of its neighbours, since the first two may be copies.

# Compression spoils texture and keeps the outline, and a change of contrast does the opposite.
# So the closer two outlines are, the less is asked of the fine texture.
_OUTLINE = (0.75, 0.90, 0.97)  # under the first, two images are never copies
_FINE = (0.90, 0.72, 0.55)

# A smooth image has no texture left after compression. Without look-alikes, its outline is enough.
_SAME_OUTLINE = (0.99, 0.998)
_NO_LOOKALIKES = (0.52, 0.59)  # the highest background at each of those outlines

# The fine map of a small image is mostly its edges, which different people share. It takes one of these three:
_SMALL_FINE = (0.65, 0.80)
_SMALL_COARSE = (0.88, 0.93)
_SMALL_MARGIN = 0.33  # above a background of at most
_SMALL_BACKGROUND = 0.42
_CROWDED = (0.75, 0.85)  # the backgrounds between which the first two rise

# Short of all that, a pair is in doubt if it is nearer than the background, or if its outlines are very close.
_DOUBTFUL_RATIO = 0.95
_DOUBTFUL_OUTLINE = 0.95

_LEAST_DISTANCE = 1e-3  # to divide by
_CHUNK = 4096  # pairs compared at once, which stay in the processor's cache


def _block_orders() -> np.ndarray:
    """`[8, 8]`: for each orientation of an image, which block of its signature comes to stand where."""
    views = orientations(np.arange(4).reshape(2, 2))
    return np.array([[views.tolist().index(view) for view in orientations(turned).tolist()] for turned in views])


_ORDERS = _block_orders()


def compare_neighbours(
    signatures: np.ndarray, rows: np.ndarray, kinds: Sequence[np.ndarray], whole: bool = True
) -> pd.DataFrame:
    """Pairs of `rows` that are or may be copies, and differ in every one of `kinds`.

    `kinds` have a value for each signature. Of an image with many copies, only the few nearest are found.
    Unless `rows` are the `whole` set, an image's look-alikes may be missing, so it is taken to have some.

        one, other      the lower row and the higher
        copy            whether the signatures settle it
        likeness        if so, the mean of the outlines' and the fine textures' correlation, and otherwise 0
        distance_ratio  their distance over that of their background: the lower, the more the pair stands out
        lookalikes      the higher of their outlines' correlations with their third most alike neighbours
    """
    rows = _worth_searching(signatures, rows)
    neighbours = nearest(signatures["key"][rows], [kind[rows] for kind in kinds])
    places, ranks = np.nonzero(neighbours >= 0)
    one = rows[places]
    other = rows[neighbours[places, ranks]]
    outline = _at_best(_outline_correlation, signatures["outline"], one, other)
    alike = (outline + _at_best(_texture_correlation, signatures["coarse"], one, other)) / 2

    def third_best(correlation: np.ndarray) -> np.ndarray:
        """For each pair, the higher of its two images'. 1 for an image with too few neighbours to tell."""
        table = np.ones((len(signatures), neighbours.shape[1]), np.float32)
        if whole:
            table[one, ranks] = correlation
        third = np.sort(table, axis=1)[:, -3]
        return np.maximum(third[one], third[other])

    background = third_best(alike)
    likeness = np.zeros(len(one), np.float32)
    close = np.flatnonzero(outline >= _OUTLINE[0])
    for part in _chunks(len(close)):
        chosen = close[part]
        likeness[chosen] = _confirm(signatures[one[chosen]], signatures[other[chosen]], background[chosen, None], whole)
    pairs = pd.DataFrame(
        {
            "one": np.minimum(one, other),
            "other": np.maximum(one, other),
            "copy": likeness > 0,
            "likeness": likeness,
            "distance_ratio": (1 - alike) / (1 - background).clip(_LEAST_DISTANCE),
            "lookalikes": third_best(outline),
        }
    )
    possible = pairs["copy"] | (pairs["distance_ratio"] < _DOUBTFUL_RATIO) | (outline > _DOUBTFUL_OUTLINE)
    return pairs[possible].drop_duplicates(["one", "other"])


def _worth_searching(signatures: np.ndarray, rows: np.ndarray) -> np.ndarray:
    windowed = signatures["windowed"][rows]
    if 2 * windowed.sum() >= len(rows):  # every image is a scan, so none is an export through a window
        rows = rows[~windowed]
    return rows[signatures["content"][rows] > Content.BLANK]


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


def _confirm(one: np.ndarray, other: np.ndarray, background: np.ndarray, whole: bool) -> np.ndarray:
    """The mean of the outlines' and the fine textures' correlation for copies, and 0 for other pairs."""
    outline = _outline_correlation(one["outline"], other["outline"])
    coarse = _texture_correlation(one["coarse"], other["coarse"])
    fine = _texture_correlation(one["fine"], other["fine"])

    fine_agrees = fine >= np.interp(outline, _OUTLINE, _FINE)
    stands_out = (background <= _SMALL_BACKGROUND) & ((outline + coarse) / 2 >= background + _SMALL_MARGIN)
    small_fine_agrees = fine_agrees & (fine >= np.interp(background, _CROWDED, _SMALL_FINE))
    small_agrees = small_fine_agrees | (coarse >= np.interp(background, _CROWDED, _SMALL_COARSE)) | stands_out
    # Heavy compression, too, leaves a fine map of edges. A search among copies alone meets the most such pairs.
    edges_only = one["small"] | other["small"] | (not whole)
    agrees = np.where(edges_only[:, None], small_agrees, fine_agrees)
    agrees |= (outline >= _SAME_OUTLINE[0]) & (background <= np.interp(outline, _SAME_OUTLINE, _NO_LOOKALIKES))
    # Between two flat images the texture is only the edges over again, and confirms nothing.
    textured = np.maximum(one["content"], other["content"]) == Content.TEXTURED
    return (agrees * (outline >= _OUTLINE[0]) * (outline + fine) / 2).max(1) * textured


def _agreement(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """`[N, 8]`: in each orientation, the share of bits that agree less the share that differ.

    For signs of random projections that is 2 / pi * arcsin(correlation).
    """
    # With the pairs last, each step runs along memory.
    ones, others = (np.ascontiguousarray(bits.transpose(1, 2, 0)) for bits in (one, other))
    differing = [np.bitwise_count(ones[order] ^ others).sum((0, 1), dtype=np.uint16) for order in _ORDERS]
    return 1 - 2 * np.column_stack(differing).astype(np.float32) / (ORIENTATIONS * 64 * one.shape[2])


def _texture_correlation(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Without its sign, since an image's negative is a copy too."""
    return np.abs(np.sin(_agreement(one, other) * np.pi / 2))


def _outline_correlation(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Each bit is the XOR of two signs, which squares the agreement."""
    return np.sin(np.sqrt(_agreement(one, other).clip(0)) * np.pi / 2)
