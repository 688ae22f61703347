"""Another tool's COCO results that would score wrongly are refused."""

import json

import pandas as pd
import pytest
from helpers import blobs, write

import detect
from data_tools.errors import UserError
from detect.evaluation.external import read_predictions


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = blobs(tmp_path_factory.mktemp("two"), patients=40, classes=("bright", "dark"))
    fractions = {"fractions": (0.3, 0.4, 0.3)}
    return detect.prepare(folder / "images", folder / "data", labels=folder / "labels.csv", set=fractions)


def perfect(dataset, splits=("val", "test"), numbers=(1, 2), scale=1):
    boxes = pd.merge(dataset.boxes, dataset.images[["image_id", "split"]])
    return [
        {
            "image_id": box["image_id"],
            "category_id": numbers[box["class"] == "dark"],
            "bbox": [scale * v for v in (box["x1"], box["y1"], box["x2"] - box["x1"], box["y2"] - box["y1"])],
            "score": 0.9,
        }
        for box in boxes[boxes["split"].isin(splits)].to_dict("records")
    ]


def read(results, dataset, folder):
    return read_predictions(write(folder / "theirs.json", json.dumps(results)), dataset, dataset.task)


def test_classes_numbered_in_the_datasets_order_are_read(dataset, tmp_path):
    found = read(perfect(dataset), dataset, tmp_path)["test"].boxes
    both = pd.merge(found, dataset.boxes, on="image_id")
    assert set(both["class_x"]) == {"bright", "dark"}
    assert (both["class_x"] == both["class_y"]).all()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"numbers": (2, 1)}, "dark for bright"),
        ({"splits": ["val"]}, "no box on a test image"),
        ({"scale": 1 / 64}, "in pixels"),
    ],
)
def test_results_that_cannot_be_meant_are_refused(dataset, tmp_path, fault, message):
    with pytest.raises(UserError, match=message):
        read(perfect(dataset, **fault), dataset, tmp_path)
