from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from data_tools.dataset.folder import Dataset
from data_tools.tables import CORNERS
from data_tools.task import Task
from detect.evaluation.suspects import COLUMNS, find_suspects
from detect.evaluation.tables import Predictions

BOXES = Task(findings=["cyst", "mass"], has_any=True, has_boxes=True)
HERE = [10, 10, 30, 30]
THERE = [60, 60, 90, 90]


def dataset_of(task, labels, statuses, boxes=()):
    ids = list(map(str, range(len(labels))))
    images = pd.DataFrame({"image_id": ids, "group": ids, "split": "val", "status": statuses, "label": labels})
    table = pd.DataFrame(boxes, columns=["image_id", "class", *CORNERS])
    return Dataset(Path(), [], task, {}, images, table, images, {})


def study(true=None, found=None):
    """Forty images with a cyst and forty without, read rightly; `true` and `found` replace some images' boxes."""
    random = np.random.default_rng(0)
    true = {row: [("cyst", *HERE)] for row in range(40)} | (true or {})
    weak = {row: [("mass", *THERE, random.uniform(0, 0.2))] for row in range(40, 80)}
    found = {row: [("cyst", *HERE, random.uniform(0.6, 0.9))] for row in range(40)} | weak | (found or {})
    labels = ["|".join(sorted({box[0] for box in true.get(row, [])})) for row in range(80)]
    statuses = ["boxed" if label else "negative" for label in labels]
    dataset = dataset_of(BOXES, labels, statuses, [(str(row), *box) for row in true for box in true[row]])
    boxes = [(str(row), *box) for row in found for box in found[row]]
    table = pd.DataFrame(boxes, columns=["image_id", "class", *CORNERS, "score"])
    scores = dataset.images["image_id"].map(table.groupby("image_id")["score"].max()).fillna(0)
    return dataset, Predictions(dataset.images[["image_id"]].assign(detector_score=scores), table)


def listed(dataset, predictions):
    suspects = find_suspects(dataset, predictions, dataset.task)
    assert list(suspects) == COLUMNS
    assert suspects["suspicion"].is_monotonic_decreasing
    return sorted(suspects[["image_id", "kind", "class", "suggested"]].fillna("").itertuples(index=False, name=None))


def test_labels_that_agree_with_the_model_are_not_listed():
    assert listed(*study()) == []


def test_each_kind_of_wrong_box_is_named():
    wrong = {0: [], 1: [("mass", *HERE)], 2: [("cyst", *THERE)], 50: [("cyst", *HERE)]}
    assert listed(*study(true=wrong)) == [
        ("0", "missing box", "", "cyst"),
        ("1", "wrong class", "mass", "cyst"),
        ("2", "missing box", "", "cyst"),
        ("2", "spurious box", "cyst", ""),
        ("50", "spurious box", "cyst", ""),
    ]


def test_a_part_of_a_finding_or_two_classes_in_one_place_are_no_mistakes():
    true = {0: [("cyst", 0, 0, 80, 80)], 1: [("cyst", *HERE), ("mass", *HERE)]}
    found = {1: [("cyst", *HERE, 0.7), ("mass", *HERE, 0.9)], 50: [("cyst", 30, 30, 10, 10, 0.9)]}
    assert listed(*study(true, found)) == []


def test_a_box_on_an_ignored_region_or_an_image_without_box_truth_is_not_missing():
    dataset, predictions = study(true={0: [], 1: [], 2: []})
    dataset.images.loc[[1, 2], "status"] = ["unknown", "positive"]
    ignored = pd.DataFrame([("0", "cyst", *HERE, 1)], columns=dataset.ignored.columns)
    assert listed(replace(dataset, ignored=ignored), predictions) == []


def test_a_detector_that_finds_nothing_casts_no_doubt():
    dataset, predictions = study()
    assert listed(dataset, Predictions(predictions.images.assign(detector_score=0), predictions.boxes[:0])) == []


@pytest.mark.parametrize("exclusive", [True, False])
def test_image_labels_are_checked_where_there_are_no_boxes(exclusive):
    task = Task(findings=["a", "b"], negative="well", has_any=True, has_boxes=False, exclusive=exclusive)
    real = np.array(["a", "b", "well"] * 30)
    labels = real.copy()
    labels[:3] = ["b", "well", "a"]
    dataset = dataset_of(task, labels, np.where(labels == "well", "negative", "positive"))
    noise = np.random.default_rng(0).uniform(0, 0.2, len(real))
    scores = {f"classifier_score:{name}": 0.7 * (real == name) + noise for name in task.classes}
    scores["classifier_score"] = 0.7 * (real != "well") + noise
    found = listed(dataset, Predictions(dataset.images[["image_id"]].assign(**scores), None))
    assert [row[:2] for row in found[1:]] == [("1", "missing finding"), ("2", "spurious finding")]
    assert found[0] == ("0", "wrong class", "b", "a") if exclusive else found[0][0] == "0"
