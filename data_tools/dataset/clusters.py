"""Which patients may be the same person, and so must share a split."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

_MOST_ALIASES = 2  # groups that one ID may span, however few groups there are in all


def tie_groups(images: pd.DataFrame, identities: Sequence[pd.Series], copies: pd.DataFrame) -> pd.Series:
    """The `cluster` of each image, named by its first group. Groups are tied by a copy, or a value of `identities`."""
    group_of, names = pd.factorize(images["group"])
    keys = [*identities, images["group"].str.casefold()]  # p01 and P01 are one person
    links = [group_of[links_to_first(key)] for key in keys]
    by_id = pd.Series(group_of, images["image_id"])[~images["image_id"].duplicated().to_numpy()]
    links.append(np.column_stack([by_id.loc[copies["image_id"]], by_id.loc[copies["other_id"]]]))
    cluster_of = components(len(names), np.concatenate(links))
    return images["group"].groupby(cluster_of[group_of]).transform("first")


def without_placeholders(identities: pd.Series, groups: pd.Series) -> pd.Series:
    """An ID that most groups share is an anonymiser's, and names nobody."""
    spread = groups.groupby(identities).transform("nunique")
    return identities.mask((spread > groups.nunique() / 2) & (spread > _MOST_ALIASES), "")


def links_to_first(keys: pd.Series) -> np.ndarray:
    """`[M, 2]` positions: the first with each key, beside every later one with that key. Empty keys link nothing."""
    codes = pd.factorize(keys)[0]
    first = np.unique(codes, return_index=True)[1][codes]
    positions = np.arange(len(keys))
    return np.column_stack([first, positions])[(keys != "").to_numpy() & (first != positions)]


def components(count: int, links: np.ndarray) -> np.ndarray:
    """A number for each of `count` things, equal for those that `[M, 2]` links connect."""
    from scipy.sparse import coo_array, csgraph  # slow to load, and not needed to predict

    graph = coo_array((np.ones(len(links)), (links[:, 0], links[:, 1])), shape=(count, count))
    return csgraph.connected_components(graph, directed=False)[1]
