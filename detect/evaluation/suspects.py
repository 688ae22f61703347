"""Labels that are likely wrong, by scores from models that did not train on them.

A label is suspect where its score is more usual among labels of the opposite kind. How much more is learnt from the
scores themselves, so that missing boxes, spurious boxes and wrong classes share one scale, whatever the model.
"""

from collections.abc import Iterator
from enum import StrEnum

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.pixels.geometry import areas, overlaps
from data_tools.status import has_box_truth
from data_tools.tables import CORNERS
from data_tools.task import ANY, Task, column
from detect.evaluation.tables import Predictions

COLUMNS = ["rank", "image_id", "group", "split", "kind", "suspicion", "class", "suggested", *CORNERS, "score"]
_EVEN = 0.5  # the suspicion of a score that is as usual for a right label as for a wrong one
_SAME_OBJECT_IOU = 0.5  # for boxes of different classes, of which one may truly lie within another
_SAME_FINDING_IOU = 0.25  # for boxes of one class: readers and models draw one finding in many ways
_INSIDE = 0.5  # the share of a box that lies in another, for it to be a part of that


class Kind(StrEnum):
    MISSING_BOX = "missing box"
    SPURIOUS_BOX = "spurious box"
    WRONG_CLASS = "wrong class"
    MISSING_FINDING = "missing finding"  # these two are of an image's label
    SPURIOUS_FINDING = "spurious finding"


def find_suspects(dataset: Dataset, held_out: Predictions, task: Task) -> pd.DataFrame:
    """The rows of suspects.csv, the likeliest first. `task` is the model's."""
    images = held_out.images[["image_id"]].merge(dataset.images[["image_id", "group", "split", "status", "label"]])
    by_boxes = task.has_boxes and held_out.boxes is not None and "detector" in held_out.models
    box_truth = images["image_id"][has_box_truth(images["status"]) & by_boxes]
    of_labels = _of_labels(images, held_out, task)
    parts = [of_labels[~of_labels["image_id"].isin(box_truth)]]
    if held_out.boxes is not None and len(box_truth):
        parts += _of_boxes(dataset, held_out.boxes, box_truth, task)
    suspects = _ranked(parts).merge(images[["image_id", "group", "split"]])
    return suspects.assign(rank=np.arange(1, len(suspects) + 1)).reindex(columns=COLUMNS)


def _ranked(parts: list[pd.DataFrame]) -> pd.DataFrame:
    """Those that are suspect. `doubt` is the raw disagreement, which orders equal suspicions."""
    parts = [part for part in parts if len(part)] or [pd.DataFrame(columns=["image_id", "suspicion", "doubt"])]
    table = pd.concat(parts, ignore_index=True)
    return table[table["suspicion"] > _EVEN].sort_values(["suspicion", "doubt"], ascending=False, kind="stable")


def _belonging(scores: np.ndarray, present: np.ndarray, absent: np.ndarray) -> np.ndarray:
    """The chance that each score is one of those `present`, were both kinds equally common."""
    from sklearn.isotonic import IsotonicRegression

    if not len(scores) or not len(present) or not len(absent):
        return np.full(len(scores), _EVEN)
    sizes = [len(present), len(absent)]
    curve = IsotonicRegression(out_of_bounds="clip")
    curve.fit(np.append(present, absent), np.repeat([1, 0], sizes), np.repeat(1 / np.array(sizes), sizes))
    return curve.predict(scores)


def _of_classes(labels: pd.DataFrame) -> pd.DataFrame:
    """From `own` and `score`, that of the best other class. With the two swapped, their gap would change its sign."""
    gaps = (labels["score"] - labels["own"]).to_numpy(float)
    judged = labels.assign(kind=Kind.WRONG_CLASS, suspicion=_belonging(gaps, -gaps, gaps), doubt=gaps)
    return judged[gaps > 0]


def _of_labels(images: pd.DataFrame, held_out: Predictions, task: Task) -> pd.DataFrame:
    """The strongest doubt of each image's label, by the last model: the fused one, where there is one."""
    truth = task.truth(images)
    scores = pd.DataFrame(index=images.index)
    for model in held_out.models:
        for target in task.targets:
            if (name := column(model, "score", target)) in held_out.images:
                scores[target] = held_out.images[name].to_numpy(float)
    rivals = task.classes if task.exclusive and set(task.classes) <= set(scores) else []
    ids = images["image_id"]
    parts = [_of_target(images, truth[target], scores[target], target) for target in scores if target not in rivals]
    if rivals:
        findings = [name for name in rivals if name != task.negative]
        parts.append(_of_exclusive_labels(ids, truth[findings] == 1, scores[findings]))
    return _ranked(parts).drop_duplicates("image_id")


def _of_target(images: pd.DataFrame, truth: pd.Series, scores: pd.Series, target: str) -> pd.DataFrame:
    stated = (truth == 1).to_numpy()
    chance = _belonging(scores.to_numpy(), scores[stated].to_numpy(), scores[truth == 0].to_numpy())
    judged = images[["image_id"]].assign(
        kind=np.where(stated, Kind.SPURIOUS_FINDING, Kind.MISSING_FINDING),
        suspicion=np.where(stated, 1 - chance, chance),
        doubt=np.where(stated, 1 - scores, scores),
        suggested=np.where(stated, "", target),
        score=scores,
    )
    judged["class"] = images["label"] if target == ANY else np.where(stated, target, "")
    return judged[truth.notna()]


def _of_exclusive_labels(ids: pd.Series, stated: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    one = stated.sum(axis=1) == 1
    stated = stated[one]
    others = scores[one].mask(stated, -np.inf)
    labels = {
        "image_id": ids[one],
        "class": stated.idxmax(axis=1),
        "own": scores[one].where(stated).max(axis=1),
        "suggested": others.idxmax(axis=1),
        "score": others.max(axis=1),
    }
    return _of_classes(pd.DataFrame(labels))


def _of_boxes(dataset: Dataset, found: pd.DataFrame, image_ids: pd.Series, task: Task) -> Iterator[pd.DataFrame]:
    """A true box's support is the best score found on it. A found box is free if it lies on no true one."""
    true = dataset.boxes[dataset.boxes["image_id"].isin(image_ids)]
    upright = (found["x2"] > found["x1"]) & (found["y2"] > found["y1"])
    found = found[found["image_id"].isin(image_ids) & upright]
    true, free = _paired(true[["image_id", "class", *CORNERS]], found, dataset.ignored)
    true = true[true["class"].isin(task.findings)]  # of the others, the model knows nothing
    support = true[["own", "score"]].max(axis=1).to_numpy()
    best_free = free.groupby("image_id")["score"].max().reindex(image_ids, fill_value=0).to_numpy(float)

    scores = free["score"].to_numpy(float)
    missing = free[["image_id", *CORNERS, "score"]].assign(kind=Kind.MISSING_BOX, suggested=free["class"])
    yield missing.assign(suspicion=_belonging(scores, support, best_free), doubt=scores)
    suspicion = 1 - _belonging(support, support, best_free)
    yield true.assign(kind=Kind.SPURIOUS_BOX, suspicion=suspicion, doubt=1 - support, suggested="", score=support)
    yield _of_classes(true[suspicion <= _EVEN])


def _paired(true: pd.DataFrame, found: pd.DataFrame, ignored: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`true` with the best score of its `own` class, and the best other, `suggested` at `score`; and the free boxes."""
    regions = pd.concat([true, ignored[list(true)]], ignore_index=True) if len(ignored) else true
    region_corners = regions[CORNERS].to_numpy(float)
    region_classes = regions["class"].to_numpy(object)
    corners = found[CORNERS].to_numpy(float)
    classes = found["class"].to_numpy(object)
    scores = found["score"].to_numpy(float)
    own = np.zeros(len(regions))
    other = np.zeros(len(regions))
    suggested = np.full(len(regions), "", object)
    free = np.ones(len(found), bool)
    found_on = found.groupby("image_id").indices
    for image_id, drawn in regions.groupby("image_id").indices.items():
        if (rows := found_on.get(image_id)) is None:
            continue
        same = region_classes[drawn, None] == classes[rows]
        on = _lie_on(region_corners[drawn], corners[rows], same)
        free[rows] = ~on.any(0)
        own[drawn] = (scores[rows] * (on & same)).max(1)
        rivals = scores[rows] * (on & ~same & ~(on & same).any(0))  # not those that have a true box of their class
        other[drawn] = rivals.max(1)
        suggested[drawn] = classes[rows[rivals.argmax(1)]]
    count = len(true)
    return true.assign(own=own[:count], score=other[:count], suggested=suggested[:count]), found[free]


def _lie_on(true: np.ndarray, found: np.ndarray, same_class: np.ndarray) -> np.ndarray:
    """`[true, found]`."""
    iou = overlaps(true, found)
    shared = iou / (1 + iou) * (areas(true)[:, None] + areas(found))
    inside = shared >= _INSIDE * np.minimum(areas(true)[:, None], areas(found))
    return (iou >= _SAME_OBJECT_IOU) | same_class & (inside | (iou >= _SAME_FINDING_IOU))
