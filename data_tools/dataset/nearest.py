"""Approximate nearest neighbours by a forest of random projection trees, in time N log N."""

from collections.abc import Iterator, Sequence

import numpy as np

from data_tools.parallel import in_background

_TREES = 8  # a tree parts two near points about one time in three, and all of them hardly ever
_LEAF = 384  # points, at most, that are all compared with each other
_NEIGHBOURS = 4


def nearest(points: np.ndarray, kinds: Sequence[np.ndarray]) -> np.ndarray:
    """`[N, 4]` rows: for each point, the nearest that differ from it in every one of `kinds`. -1 where none is left."""
    if not len(points):
        return np.empty((0, _NEIGHBOURS), int)
    points = points - points.mean(0, dtype=float).astype(np.float32)
    rows = np.arange(len(points))
    best = np.full((len(points), _NEIGHBOURS), -1)
    distances = np.full(best.shape, np.inf, np.float32)
    random = np.random.default_rng(0)
    # The next tree is grown while this one's leaves are searched.
    trees = (list(_leaves(points, rows, random)) for _ in range(_TREES if len(points) > _LEAF else 1))
    for leaves in in_background(trees):
        found = np.empty_like(best)
        apart = np.empty_like(distances)
        for leaf in leaves:
            places, apart[leaf] = _nearest_in_leaf(points[leaf], [kind[leaf] for kind in kinds])
            found[leaf] = leaf[places]
        apart[(found[:, :, None] == best[:, None, :]).any(2)] = np.inf  # an earlier tree found these
        both = np.hstack([distances, apart])
        order = both.argsort(1, kind="stable")[:, :_NEIGHBOURS]
        best = np.take_along_axis(np.hstack([best, found]), order, 1)
        distances = np.take_along_axis(both, order, 1)
    return best


def _leaves(points: np.ndarray, rows: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Halves at the median, so that a crowd of equal points costs no more than any others."""
    if len(rows) <= _LEAF:
        yield rows
        return
    start, end = points[rows[random.integers(len(rows), size=2)]]
    middle = len(rows) // 2
    order = (points.take(rows, axis=0) @ (end - start)).argpartition(middle)
    yield from _leaves(points, rows[order[:middle]], random)
    yield from _leaves(points, rows[order[middle:]], random)


def _nearest_in_leaf(points: np.ndarray, kinds: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The places of each point's neighbours, and their squared distances: infinite where it has too few."""
    lengths = (points**2).sum(1)
    table = (-2 * points) @ points.T
    table += lengths
    for kind in kinds:
        table[kind[:, None] == kind] = np.inf
    rows = np.arange(len(points))
    places = []
    distances = []
    for _ in range(_NEIGHBOURS):
        closest = table.argmin(1)
        places.append(closest)
        distances.append(table[rows, closest] + lengths)
        table[rows, closest] = np.inf
    return np.column_stack(places), np.column_stack(distances)
