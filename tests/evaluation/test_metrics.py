import copy

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn import metrics

from data_tools.task import Task
from detect.evaluation.boxes import BoxMatches
from detect.evaluation.classification import binary_metrics, classification_metrics
from detect.evaluation.resampling import Resamples

SEEDS = st.integers(0, 9999)
COLUMNS = ["image_id", "class", "x1", "y1", "x2", "y2", "score"]


@given(SEEDS)
def test_binary_metrics_equal_scikit_learns_in_every_resample(seed):
    random = np.random.default_rng(seed)
    truth, patients = np.tile([0.0, 1, 0, 0], 10), np.arange(40) // 4
    scores = (random.random(40) * 0.7 + 0.3 * truth).round(1)
    called, resamples = scores >= np.median(scores), Resamples.draw(pd.Series(patients), 2, seed)
    found = binary_metrics(truth, scores, scores, called, resamples)
    for draw in range(3):
        weight = {"sample_weight": resamples.weights[patients, draw].astype(float)}
        expected = {
            "auroc": metrics.roc_auc_score(truth, scores, **weight),
            "average_precision": metrics.average_precision_score(truth, scores, **weight),
            "sensitivity": metrics.recall_score(truth, called, **weight),
            "specificity": metrics.recall_score(truth, called, pos_label=0, **weight),
            "ppv": metrics.precision_score(truth, called, zero_division=np.nan, **weight),
            "npv": metrics.precision_score(truth, called, pos_label=0, zero_division=np.nan, **weight),
            "f1": metrics.f1_score(truth, called, **weight),
            "accuracy": metrics.accuracy_score(truth, called, **weight),
            "brier": metrics.brier_score_loss(truth, scores, **weight),
        }
        assert {name: found[name].values[draw] for name in expected} == pytest.approx(expected, abs=1e-9, nan_ok=True)


def test_calibration_error_and_undefined_values():
    chances = np.array([0.15, 0.15, 0.95, 0.5])
    found = binary_metrics(np.array([1, 1, 1, np.nan]), chances, chances, chances > 0.5, Resamples.none(4))
    assert found["calibration_error"].value == pytest.approx((2 * 0.85 + 0.05) / 3)
    assert np.isnan(found["auroc"].value)
    assert found["auroc"].why_undefined == "no negative case"


@given(SEEDS)
def test_multi_class_metrics_equal_scikit_learns(seed):
    random, grades = np.random.default_rng(seed), np.array(["mild", "bad", "awful"])
    true, called, scores = (np.arange(30) % 3, random.integers(2 + seed % 2, size=30), random.dirichlet([1] * 3, 30))
    task = Task(findings=sorted(grades), has_any=False, has_boxes=False, exclusive=True, order=list(grades))
    columns = {"classifier_class": grades[called]}
    for number, name in enumerate(grades):
        columns |= {f"classifier_{kind}:{name}": scores[:, number] for kind in ("score", "probability")}
        columns[f"classifier_positive:{name}"] = called == number
    found = classification_metrics(
        pd.DataFrame({"status": "positive", "label": grades[true]}), columns, "classifier", task, Resamples.none(30)
    )
    expected = {
        "accuracy": metrics.accuracy_score(true, called),
        "quadratic_kappa": metrics.cohen_kappa_score(true, called, weights="quadratic"),
        "macro_f1": metrics.f1_score(true, called, average="macro"),
        "macro_ppv": metrics.precision_score(true, called, average="macro", zero_division=0),
        "macro_auroc": metrics.roc_auc_score(true, scores, multi_class="ovr"),
    }
    assert {name: found[name].value for name in expected} == pytest.approx(expected)


def coco_values(count, true, found, crowds=()):
    def annotations(rows):
        return [
            {
                "id": n,
                "image_id": int(i),
                "category_id": "ab".index(k),
                "bbox": [x, y, u - x, v - y],
                "area": 1,
                "iscrowd": 0,
                "score": s,
            }
            for n, (i, k, x, y, u, v, s) in enumerate(rows, 1)
        ]

    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": n} for n in range(count)],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": annotations(true),
    }
    truth.dataset["annotations"] += [crowd | {"id": 1000 + crowd["id"], "iscrowd": 1} for crowd in annotations(crowds)]
    truth.createIndex()
    job = COCOeval(truth, truth.loadRes(copy.deepcopy(annotations(found))), "bbox")
    job.evaluate()
    job.accumulate()
    job.summarize()
    return job.stats[:2]


def matched(count, true, found, status="boxed", loose=0.25, ignored=(), crowd=1):
    images = pd.DataFrame({"image_id": [str(n) for n in range(count)], "status": status})
    true, found = (
        pd.DataFrame(rows, columns=COLUMNS).astype({"image_id": str, "score": float}) for rows in (true, found)
    )
    ignored = pd.DataFrame(ignored, columns=COLUMNS).astype({"image_id": str}).assign(crowd=crowd)
    return BoxMatches(images, true, found, ["a", "b"], loose, ignored=ignored)


@given(SEEDS)
def test_ap_equals_pycocotools_with_ties_empty_images_and_repeated_patients(seed):
    random = np.random.default_rng(seed)

    def box(image, near=None):
        corner = random.uniform(0, 60, 2) if near is None else np.array(near[2:4]) + random.normal(0, 2, 2)
        return (
            image,
            near[1] if near else random.choice(["a", "b"]),
            *corner,
            *(corner + random.uniform(18, 22, 2)),
            round(random.random(), 1),
        )

    true = [box(image) for image in random.integers(6, size=8)]
    found = [box(t[0], t) for t in true * 2 if random.random() < 0.7] + [box(i) for i in random.integers(8, size=10)]
    found += [box(true[0][0], true[0]) for _ in range(120 * (seed % 5 == 0))]
    values = matched(8, true, found).average_precisions(Resamples.none(8))
    assert [values["ap"][0], values["ap50"][0]] == pytest.approx(coco_values(8, true, found), abs=1e-9)

    crowds = [(image, kind, 0, 0, 50, 70, 1) for image in range(8) for kind in "ab" if random.random() < 0.5]
    values = matched(8, true, found, ignored=crowds).average_precisions(Resamples.none(8))
    assert [values["ap"][0], values["ap50"][0]] == pytest.approx(coco_values(8, true, found, crowds), abs=1e-9)

    # A weight of two is the image counted twice. Without ties, as their order is arbitrary.
    found = [(*row[:6], random.random()) for row in found]
    weights = np.column_stack([np.ones(8), np.arange(8) < 4]).astype(np.uint8)
    weights[:, 1] += 1
    twice = [rows + [(row[0] + 8, *row[1:]) for row in rows if row[0] < 4] for rows in (true, found)]
    values = matched(8, true, found).average_precisions(Resamples(np.arange(8), weights))
    assert values["ap"][1] == pytest.approx(coco_values(12, *twice)[0], abs=1e-9)


def test_no_detections_score_zero_and_no_true_boxes_are_undefined():
    box = [(0, "a", 0, 0, 9, 9, 1)]
    assert matched(2, box, []).average_precisions(Resamples.none(2))["ap"] == [0]
    assert matched(2, box, []).froc(Resamples.none(2))["froc"] == [0]
    assert np.isnan(matched(2, [], box).average_precisions(Resamples.none(2))["ap"])


def test_froc_and_the_operating_point_on_a_case_worked_out_on_paper():
    # Four images that count, and four true boxes. By falling score: a hit, a false alarm, a hit that
    # ties with a second false alarm, two more false alarms, and a hit. One true box is never found.
    true = [
        (0, "a", 0, 0, 10, 10, 1),
        (0, "a", 50, 50, 99, 99, 1),
        (1, "a", 0, 0, 10, 10, 1),
        (2, "a", 0, 0, 10, 10, 1),
    ]
    found = [
        (0, "a", 0, 0, 10, 10, 0.9),
        (0, "a", 0, 0, 10, 11, 0.8),  # the same finding again
        (1, "a", 0, 0, 10, 10, 0.7),
        (3, "a", 0, 0, 10, 10, 0.7),
        (2, "a", 0, 0, 10, 30, 0.6),  # overlaps by a third
        (3, "a", 20, 20, 30, 30, 0.5),
        (0, "a", 50, 50, 99, 99, 0.4),
        (4, "a", 0, 0, 10, 10, 1.0),  # on a positive image without boxes, so left out
    ]
    matches, once = matched(5, true, found, ["boxed"] * 3 + ["negative", "positive"]), Resamples.none(5)
    froc = {name: values[0] for name, values in matches.froc(once).items()}
    assert list(froc.values())[1:] == [0.25, 0.25, 0.5, 0.75, 0.75, 0.75, 0.75]
    assert froc["froc"] == pytest.approx(4 / 7)
    point = {name: found.value for name, found in matches.at_threshold(once, 0.6).items()}
    expected = {
        "precision": 0.4,
        "recall": 0.5,
        "false_positives_per_image": 0.75,
        "recall_small": 2 / 3,
        "recall_medium": 0,
        "recall_large": np.nan,
    }
    assert point == pytest.approx(expected, nan_ok=True)
    assert matches.on_finding(once, 0.6).value == 1
    assert matched(4, true, found[:5], loose=0.5).on_finding(Resamples.none(4), 0.6).value == pytest.approx(2 / 3)


@pytest.mark.parametrize(("crowd", "precision"), [(1, 1), (0, 0.5)])
def test_a_crowd_excuses_any_box_inside_it_and_a_difficult_object_only_its_own(crowd, precision):
    true = [(0, "a", 0, 0, 10, 10, 1)]
    region = (0, "a", 40, 40, 90, 90, 0.9)
    found = [region, (0, "a", 45, 45, 50, 50, 0.8), (0, "a", 0, 0, 10, 10, 0.7)]
    values = matched(1, true, found, ignored=[region], crowd=crowd).metrics(Resamples.none(1), 0.5)
    assert [values[name].value for name in ("precision", "ap50", "recall")] == pytest.approx([precision, precision, 1])


def test_an_inverted_box_is_false_and_a_class_that_the_model_lacks_is_left_out():
    true = [(0, "a", 0, 0, 10, 10, 1), (0, "c", 20, 20, 30, 30, 1)]
    found = [(0, "a", 10, 10, 0, 0, 0.9), (0, "a", 0, 0, 10, 10, 0.7)]
    values = matched(1, true, found).metrics(Resamples.none(1), 0.5)
    assert (values["precision"].value, values["recall"].value) == (0.5, 1)
