"""How many corrupted training labels suspects.csv ranks near its top.

python benchmarks/suspects.py DATASET OUT [SEED [KEY=VALUE ...]]

It corrupts 3% of the training images of a prepared DATASET, in equal parts of each kind that the data allows, trains
with folds, and reads suspects.csv. KEY=VALUE are settings of `train`. A run that is already in OUT is used again.
"""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import detect
from data_tools.dataset.folder import SIGNATURES, Dataset
from data_tools.pixels.geometry import overlaps
from data_tools.status import Status, has_finding, is_boxed, is_known, is_negative
from data_tools.tables import CORNERS, read_table

CORRUPTED = 0.03
TOPS = (0.03, 0.06, 0.1)
MOST_IOU = 0.1  # of a moved box with its place before


def choose(dataset, random):
    """The kind of corruption, by row of the dataset."""
    task = dataset.task
    images = dataset.images.iloc[dataset.rows("train")]
    status = images["status"]
    if task.has_boxes:
        pools = {"box removed": is_boxed(status), "box added": is_negative(status), "box moved": is_boxed(status)}
        if len(task.findings) > 1:
            pools["class changed"] = is_boxed(status)
    else:
        pools = {"label changed": is_known(status)}
    pools = {kind: images.index[pool] for kind, pool in pools.items() if pool.any()}
    kinds = {}
    for kind, pool in pools.items():
        rows = random.choice(pool.difference(list(kinds)), round(CORRUPTED * len(images) / len(pools)), replace=False)
        kinds |= dict.fromkeys(rows, kind)
    return pd.Series(kinds)


def with_wrong_boxes(dataset, kinds, random):
    """Added and moved boxes take the place and size of another patient's, so that they lie where findings do."""
    images = dataset.images.copy()
    boxes = dataset.boxes.copy()
    sizes = images[["width", "height", "width", "height"]].to_numpy()
    relative = boxes[CORNERS].to_numpy(float) / sizes[dataset.box_rows]
    owners = images["group"].to_numpy()[dataset.box_rows]
    for row, kind in kinds.items():
        image_id = images.loc[row, "image_id"]
        own = np.flatnonzero(dataset.box_rows == row)
        apart = overlaps(relative, relative[own]).max(1, initial=0) < MOST_IOU
        other = random.choice(np.flatnonzero(apart & (owners != images.loc[row, "group"])))
        if kind == "box removed":
            boxes = boxes.drop(random.choice(own))
        elif kind == "box added":
            added = dataset.boxes.loc[other].copy()
            added[["image_id", *CORNERS]] = [image_id, *relative[other] * sizes[row]]
            boxes.loc[len(dataset.boxes) + row] = added
        elif kind == "box moved":
            boxes.loc[random.choice(own), CORNERS] = relative[other] * sizes[row]
        else:
            box = random.choice(own)
            boxes.loc[box, "class"] = random.choice(sorted({*dataset.task.findings} - {boxes.loc[box, "class"]}))
        label = "|".join(sorted(set(boxes["class"][boxes["image_id"] == image_id])))
        images.loc[row, ["status", "label"]] = [Status.BOXED if label else Status.NEGATIVE, label]
    return replace(dataset, images=images, boxes=boxes)


def with_wrong_labels(dataset, kinds, random):
    images = dataset.images.copy()
    labels = images.loc[is_negative(images["status"]) | has_finding(images["status"]), ["status", "label"]]
    labels = labels.drop_duplicates()
    for row in kinds.index:
        others = labels[labels["label"] != images.loc[row, "label"]]
        images.loc[row, ["status", "label"]] = others.iloc[random.integers(len(others))]
    return replace(dataset, images=images)


def main(source, out, seed=0, *settings):
    out = Path(out)
    dataset = Dataset.load(source)
    random = np.random.default_rng(int(seed))
    kinds = choose(dataset, random)
    if not (out / "data").exists():
        wrong = (with_wrong_boxes if dataset.task.has_boxes else with_wrong_labels)(dataset, kinds, random)
        wrong = replace(wrong, path=out / "data", roots=[str(dataset.root)])
        wrong.path.mkdir(parents=True)
        wrong.save(wrong.path, inputs="")
        shutil.copy(dataset.path / SIGNATURES, wrong.path)
    kinds.index = dataset.images["image_id"][kinds.index]
    kinds.rename("kind").to_csv(out / "corrupted.csv")
    if not (out / "run").exists():
        detect.train(out / "data", out / "run", set=["folds=3", *settings])
    detect.compare(out / "run", out / "results", set={"resamples": 10}, overwrite=True)

    suspects = read_table(out / "results" / "suspects.csv", ["image_id", "split"])
    ranked = suspects["image_id"][suspects["split"] == "train"].drop_duplicates()
    count = len(dataset.rows("train"))
    found = pd.DataFrame({f"top {top:.0%}": kinds.index.isin(ranked.head(int(top * count))) for top in TOPS})
    table = found.groupby(kinds.to_numpy()).sum().join(kinds.value_counts().rename("of"))
    table.loc["all"] = table.sum()
    print(f"\nCorrupted labels among the most suspect of {count:,} training images\n{table.to_string()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
