"""Lesions and false alarms by the scan."""

import numpy as np
import pandas as pd
import pytest

from detect.evaluation.boxes import BoxMatches
from detect.evaluation.lesions import Lesions
from detect.evaluation.linking import link_boxes
from detect.evaluation.resampling import Resamples


def boxes(rows):
    table = pd.DataFrame(rows, columns=["image_id", "x1", "score"])
    return table.assign(**{"class": "a"}, y1=0, x2=table["x1"] + 10, y2=10)


def scans(true, series="pqrs", slices=6):
    images = pd.DataFrame([(f"{name}{z}", name, z) for name in series for z in range(slices)])
    images.columns = ["image_id", "series", "position"]
    status = np.where(images["image_id"].isin(true["image_id"]), "boxed", "negative")
    return images.assign(group=images["series"].replace("s", "r"), status=status)  # r has two scans


def lesions_of(images, true, found, threshold):
    return Lesions.of(images, BoxMatches(images, true, found, ["a"], 0.25), False, threshold)


def test_a_box_of_the_wrong_class_still_lies_on_the_finding():
    true = boxes([("p1", 0, 1), ("q1", 0, 1)])
    found = boxes([("p1", 1, 0.9), ("q1", 50, 0.9)]).assign(**{"class": "b"})
    images = scans(true)
    matches = BoxMatches(images, true, found, ["a", "b"], 0.25)
    assert matches.on_finding(Resamples.none(len(images)), 0.5).value == 0.5


def test_lesions_and_false_alarms_count_once_however_many_slices_they_span():
    true = boxes([("p1", 0, 1), ("p2", 0, 1), ("p3", 0, 1), ("p2", 50, 1), ("q0", 0, 1), ("q2", 0, 1)])
    found = boxes(
        [
            *[("p3", 1, 0.9), ("p4", 1, 0.95)],  # on one slice of a lesion, and running past its end
            *[("r1", 0, 0.8), ("r2", 0, 0.7), ("r3", 0, 0.8)],  # one false alarm
            *[("q0", 0, 0.6), ("s5", 0, 0.55), ("p2", 50, 0.3)],
        ]
    )
    images = scans(true)
    metrics = lesions_of(images, true, found, 0.5).metrics(Resamples.draw(images["group"], 100))
    assert {name: metrics[name].value for name in metrics if name != "lesion_froc"} == {
        "lesions": 4,
        "scans": 4,
        "lesion_sensitivity": 0.5,
        "false_alarms_per_scan": 0.5,
        "lesion_froc@0.125": 0.25,
        "lesion_froc@0.25": 0.5,
        **{f"lesion_froc@{rate}": 0.75 for rate in (0.5, 1, 2, 4, 8)},
    }
    assert set(metrics["scans"].values) == {3, 4, 5, 6}  # a patient is drawn with both scans


def test_a_second_box_on_a_lesion_is_no_false_alarm():
    true = boxes([("p1", 0, 1)])
    found = boxes([("p1", 0, 0.9), ("p1", 5, 0.8), ("p1", 9, 0.7)])  # IoUs of 1, 1/3 and 1/19
    images = scans(true)
    metrics = lesions_of(images, true, found, 0.5).metrics(Resamples.none(len(images)))
    assert metrics["false_alarms_per_scan"].value == 1 / 4


def test_a_scan_with_an_unknown_slice_is_left_out_and_single_images_are_no_scans():
    true = boxes([("p1", 0, 1), ("q1", 0, 1)])
    found = boxes([("q1", 0, 0.9), ("q4", 0, 0.9)])
    images = scans(true)
    images.loc[images["image_id"] == "q5", "status"] = "unknown"
    lesions = lesions_of(images, true, found, 0.5)
    assert (len(lesions.scan_rows), lesions.scans_left_out, len(lesions.lesion_rows)) == (3, 1, 1)
    assert not lesions.changes.any()
    assert lesions_of(images.assign(series=""), true, found, 0.5) is None


@pytest.mark.parametrize("seed", range(5))
def test_the_false_alarms_are_the_findings_that_predict_would_list_without_a_hit(seed):
    random = np.random.default_rng(seed)
    true = boxes([("p2", 0, 1), ("p3", 2, 1), ("q1", 9, 1)])
    images = scans(true)
    found = boxes(zip(random.choice(images["image_id"], 90), random.uniform(0, 20, 90), random.random(90), strict=True))
    threshold = random.random()
    shown = BoxMatches(images, true, found[found["score"] >= threshold], ["a"], 0.25)
    pairs = shown.found.reset_index().merge(true, on="image_id")
    near = pairs["index"][(pairs["x1_x"] - pairs["x1_y"]).abs() <= 6]  # an IoU of 4 / 16
    is_hit = pd.Series(shown.found.index.isin(near)).groupby(link_boxes(images, shown.found, False)).any()
    metrics = lesions_of(images, true, found, threshold).metrics(Resamples.none(len(images)))
    assert metrics["false_alarms_per_scan"].value == (~is_hit).sum() / 4
