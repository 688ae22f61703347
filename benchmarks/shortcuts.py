"""The audit's warning of shortcuts: what it finds, how often it cries wolf, and how often it misses.

python benchmarks/shortcuts.py DATASET...

Each patient gets the size and file type of a random other, and one of four made-up sites, so that no shortcut is left.
For a planted one, ill patients then go to a fifth site nine times in ten, and the others once in ten.
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.dataset.shortcuts import find_shortcuts

PATIENTS = (12, 20, 40, 100, 1000)
DRAWS = 100
SITES = list("ABCD")
PLANTED = 0.9


def permuted(dataset, count, random):
    """`count` patients, whose labels have nothing to do with their sizes, file types and sites."""
    firsts = dataset.images.drop_duplicates("cluster")
    chosen = firsts.sample(count, random_state=random)["cluster"]
    donors = firsts.sample(count, random_state=random).set_axis(chosen)
    donors["site"] = random.choice(SITES, count)
    images = dataset.images[dataset.images["cluster"].isin(chosen)].reset_index(drop=True)
    taken = ["image_id", "frame", "width", "height", "channels", "units", "site"]
    images[taken] = donors.loc[images["cluster"], taken].reset_index(drop=True)
    return replace(dataset, images=images)


def planted(dataset, random):
    truth = dataset.task.truth(dataset.patients).iloc[:, 0]
    moved = dataset.patients["group"][random.random(len(truth)) < np.where(truth == 1, PLANTED, 1 - PLANTED)]
    sites = dataset.images["site"].mask(dataset.images["group"].isin(moved), "E")
    return replace(dataset, images=dataset.images.assign(site=sites))


def main(*paths):
    random = np.random.default_rng(0)
    rows = []
    for dataset in map(Dataset.load, paths):
        name = dataset.path.name
        print(name, [(one.clue, one.target, round(one.auroc, 2)) for one in find_shortcuts(dataset).found])
        for count in PATIENTS:
            for _ in range(DRAWS if count <= dataset.images["cluster"].nunique() else 0):
                clean = permuted(dataset, count, random)
                warned = [bool(find_shortcuts(one).found) for one in (clean, planted(clean, random))]
                rows.append((name, count, *warned))
    table = pd.DataFrame(rows, columns=["set", "patients", "permuted", "planted"])
    print(f"\nWarnings, in % of {DRAWS} draws")
    print((100 * table.groupby(["set", "patients"]).mean()).unstack().round().to_string())
    print(f"In all, {table['permuted'].sum()} false warnings in {len(table):,} draws.")


if __name__ == "__main__":
    main(*sys.argv[1:])
