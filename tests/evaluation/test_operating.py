"""Thresholds, calibration, fusion and decisions."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from data_tools.tables import CORNERS, numbers, read_table
from data_tools.task import Task, column
from detect.evaluation.calibration import Point
from detect.evaluation.classification import class_numbers
from detect.evaluation.cohort import Cohort
from detect.evaluation.measure import decide, measure
from detect.evaluation.operating import Evidence, OperatingPoints
from detect.evaluation.rules import Rule
from detect.evaluation.tables import Predictions

ONE = Task(findings=["a"], has_any=True, has_boxes=True)
BOXED = Task(findings=["a", "b"], has_any=True, has_boxes=True, exclusive=True)
OVERLAPPING = BOXED.model_copy(update={"exclusive": False})
SOFTMAX = Task(findings=["a", "b"], negative="well", has_any=True, has_boxes=False, exclusive=True)


@pytest.mark.parametrize(
    ("rule", "threshold"),
    [
        ("youden", 0.55),
        ("f1", 0.55),
        ("sensitivity:1", 0.15),
        ("sensitivity:0.5", 0.75),
        ("specificity:1", 0.75),
        ("specificity:0.8", 0.55),
        ("0.3", 0.3),
    ],
)
def test_threshold_rules(rule, threshold):
    scores, truth = np.arange(9, 0, -1) / 10, np.array([1, 1, 0, 1, 0, 0, 0, 1, 0], bool)
    assert Rule.parse(rule).pick(scores, truth) == pytest.approx(threshold)


def test_calibration_undoes_rebalancing():
    random = np.random.default_rng(0)
    logits = random.normal(-3, 2, 20_000)
    truth = random.random(20_000) < 1 / (1 + np.exp(-logits))
    point = Point.fit(1 / (1 + np.exp(-logits - 2)), truth.astype(float), Rule("youden"))
    assert (point.slope, point.intercept) == pytest.approx((1, -2), abs=0.1)


def test_calibration_stays_finite_when_separated_and_never_reverses_a_ranking():
    scores, truth = np.array([0.1, 0.2, 0.8, 0.9]), np.array([0.0, 0, 1, 1])
    assert np.abs(Point.fit(scores, truth, Rule("youden")).logits(scores)).max() < 2
    assert Point.fit(scores, 1 - truth, Rule("youden")).slope > 0


def study(task, labels, slices=1, noise=1.0):
    """A dataset with these labels ("" for a negative), and both models' scores on it."""
    random = np.random.default_rng(0)
    images = pd.DataFrame({"label": labels, "split": "val"})
    images["image_id"] = images.index.astype(str)
    images["group"] = images["cluster"] = (images.index // slices).astype(str)
    images["status"] = np.where(images["label"] == "", "negative", "boxed")
    patients = images.groupby("group", as_index=False).agg(
        status=("status", "min"),
        split=("split", "first"),
        label=("label", lambda names: "|".join(sorted({*names} - {""}))),
    )
    boxes = pd.DataFrame(columns=["image_id", "class", *CORNERS])
    dataset = SimpleNamespace(images=images, patients=patients, boxes=boxes, ignored=boxes, task=task, settings={})
    scores = {
        column(model, "score", target): expit(2 * truth - 1 + noise * random.normal(size=len(truth)))
        for model in ("detector", "classifier")
        for target, truth in task.truth(images).items()
        if model == "classifier" or task.has_boxes
    }
    return dataset, Predictions(images[["image_id"]].assign(**scores), None)


def measured(dataset, predictions, part=None):
    operating = OperatingPoints.fit(Evidence.gather(dataset, predictions), dataset.task, "youden")
    cohort = Cohort.of(dataset, np.arange(len(dataset.images)), dataset.task, 0)
    return measure(cohort if part is None else cohort.part(part), predictions, operating, 0.25)


@pytest.mark.parametrize("task", [ONE, BOXED, OVERLAPPING, SOFTMAX])
@pytest.mark.parametrize("labels", [["", "a", "b"], ["a", "b"]])
def test_with_one_image_a_patient_both_levels_are_equal(task, labels):
    results = measured(*study(task, labels * 30)).results
    images, patients = (
        {(model, name): found.value for (model, level, name), found in results.items() if level == wanted}
        for wanted in ("image", "patient")
    )
    assert patients == pytest.approx(images, nan_ok=True)


@pytest.mark.parametrize("model", ["detector", "classifier", "fused"])
def test_class_sensitivity_is_that_of_the_confusion_matrix_beside_a_class_that_was_not_taught(model):
    found = measured(*study(BOXED, ["", "a", "b", "untaught"] * 30))
    names, true, called = class_numbers(found.cohort.images, found.columns["image"][f"{model}_class"], BOXED)
    assert names == ["", "a", "b", "(other)"]
    for number in (1, 2):
        sensitivity = found.results[model, "image", f"sensitivity:{names[number]}"].value
        assert sensitivity == pytest.approx((called[true == number] == number).mean())
    assert found.results[model, "image", "class_accuracy"].value == pytest.approx((true == called).mean())
    assert found.results[model, "image", "tp"].value + found.results[model, "image", "fn"].value == 90


@pytest.mark.parametrize("task", [BOXED, SOFTMAX])
@pytest.mark.parametrize("part", [None, np.arange(80) % 2 == 0, np.arange(80) % 2 == 1])
def test_a_perfect_model_is_perfect_on_patients_of_two_classes_and_in_subgroups_within_patients(task, part):
    dataset, predictions = study(task, ["", "", "a", "", "", "b", "b", "a"] * 10, slices=2, noise=0)
    results = measured(dataset, predictions, part).results
    for metric in ("sensitivity", "specificity", "macro_sensitivity", "macro_specificity", "macro_auroc"):
        assert results["classifier", "patient", metric].value == 1


def test_confident_scores_keep_their_order_through_calibration_fusion_and_a_file(tmp_path):
    dataset, predictions = study(ONE, ["", "a"] * 30)
    operating = OperatingPoints.fit(Evidence.gather(dataset, predictions), ONE, "youden")
    scores = np.concatenate([[0], expit([-300, -100, *range(-36, 37, 2)]), [1]])
    table = pd.DataFrame({"image_id": "x", "classifier_score": scores, "detector_score": 0.9})
    decide(Predictions(table, None), operating, ONE).save(tmp_path)
    saved = read_table(tmp_path / "images.csv", ["image_id"])
    names = ["classifier_score", "classifier_probability", "fused_score", "fused_probability"]
    assert (np.diff(numbers(saved[names], tmp_path), axis=0) > 0).all()


def test_a_threshold_parts_neighbouring_floats():
    scores = np.array([np.nextafter(1, 0), np.nextafter(np.nextafter(1, 0), 0)])
    assert scores[1] < Rule("youden").pick(scores, np.array([True, False])) <= scores[0]


def test_evidence_is_read_as_it_was_saved(tmp_path):
    evidence = Evidence.gather(*study(BOXED, ["", "", "a", "b"] * 5, slices=2))
    evidence.save(tmp_path / "file")
    points = [OperatingPoints.fit(one, BOXED, "f1") for one in (evidence, Evidence.load(tmp_path / "file"))]
    assert points[0] == points[1]
    assert points[0].mixed_patients
