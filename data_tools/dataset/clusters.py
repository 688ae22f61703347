"""Which patients may be the same person, and so must share a split."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def tie_groups(images: pd.DataFrame, by_labels: pd.Series, trust_header: bool) -> pd.Series:
    """The `cluster` of each image: groups that share an identical image or a patient ID stay together."""
    codes, names = pd.factorize(images["group"])
    links = [images["pixel_hash"], by_labels, images["group"].str.casefold()]  # p01 and P01 are one person
    if trust_header:
        # An ID that most groups share is an anonymiser's placeholder.
        spread = images.groupby("patient")["group"].transform("nunique")
        links.append(images["patient"].mask((spread > len(names) / 2) & (spread > 2), ""))
    edges = []
    for link in links:
        first = pd.Series(codes).groupby(link.to_numpy()).transform("first").to_numpy()
        edges.append(np.column_stack([codes, first])[(link != "").to_numpy()])
    pairs = np.concatenate(edges)
    graph = coo_array((np.ones(len(pairs)), (pairs[:, 0], pairs[:, 1])), shape=(len(names), len(names)))
    component = connected_components(graph, directed=False)[1][codes]
    return images["group"].groupby(component).transform("first")
