"""A chosen endpoint: its name, truth, scores and thresholds."""

import numpy as np
import pandas as pd
import pytest

from data_tools.errors import UserError
from data_tools.task import Task
from detect.evaluation.endpoint import EndpointPoints
from detect.evaluation.evidence import Evidence
from detect.evaluation.operating import OperatingPoints
from detect.evaluation.question import Endpoint, default_level

BOXED = Task(findings=["benign", "Malignant", "T1:a"], has_any=True, has_boxes=True)
SOFTMAX = Task(findings=["benign", "Malignant"], negative="well", has_any=True, has_boxes=False, exclusive=True)
LONE = Task(findings=["Malignant"], has_any=True, has_boxes=True)
CASES = pd.DataFrame(
    {
        "label": ["Malignant", "benign", "", "Malignant|benign", "", "", "T1:a"],
        "status": ["boxed", "boxed", "negative", "boxed", "positive", "unknown", "boxed"],
    }
)
NO = np.nan


@pytest.mark.parametrize(
    ("text", "task", "truth"),
    [
        ("malignant", BOXED, [1, 0, 0, 1, NO, NO, 0]),
        (" MALIGNANT : benign", BOXED, [1, 0, NO, NO, NO, NO, NO]),
        ("malignant:normal", BOXED, [1, NO, 0, 1, NO, NO, NO]),
        ("T1:a", BOXED, [0, 0, 0, 0, NO, NO, 1]),
        ("T1:a:benign", BOXED, [NO, 0, NO, 0, NO, NO, 1]),
        ("malignant:well", SOFTMAX, [1, NO, 0, 1, NO, NO, NO]),
        ("malignant", LONE, [1, 0, 0, 1, 1, NO, 0]),
    ],
)
def test_truth(text, task, truth):
    np.testing.assert_equal(Endpoint.parse(text, task).truth(CASES), truth)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("malign:benign", "no class malign. Write CLASS or CLASS:OTHER, from benign, Malignant, well"),
        ("benign:", "no class ''"),
        ("benign:Benign", "from itself"),
        ("normal:benign", "Name a finding first"),
        ("benign:malignant:well", "more than two"),
    ],
)
def test_wrong_names_are_refused(text, message):
    with pytest.raises(UserError, match=message):
        Endpoint.parse(text, SOFTMAX)


def test_any_is_the_default_and_patients_are_where_only_they_are_labelled():
    assert Endpoint.parse("any", SOFTMAX) is None
    assert default_level(CASES, CASES) == "image"
    assert default_level(CASES.iloc[[2, 5]], CASES) == "patient"


def fitted(task, text, malignant, benign, patients):
    """Both models score alike. Patients are malignant, benign, malignant... as are their images."""
    scores = {
        f"{model}_score:{name}": np.array(values)
        for model in ("detector", "classifier")
        for name, values in {"Malignant": malignant, "benign": benign}.items()
    }
    patients = np.array(patients)
    truth = {"image": patients % 2, "patient": np.unique(patients) % 2}
    by_level = {level: {"Malignant": 1.0 - odd, "benign": 1.0 * odd} for level, odd in truth.items()}
    evidence = Evidence(scores, by_level, patients)
    operating = OperatingPoints.fit(evidence, task, "youden")
    points = EndpointPoints.fit(Endpoint.parse(text, task), evidence, operating)
    of_images = operating.with_fusion(scores, task)
    return points, points.apply(of_images, "image"), points.apply(operating.pool(of_images, patients, task), "patient")


def test_two_classes_are_set_against_each_other_and_patients_pool_each_class_first():
    points, images, patients = fitted(BOXED, "malignant:benign", [0.8, 0, 0.2, 0], [0.2, 0, 0.5, 0], [0, 0, 1, 1])
    assert images["detector_score:endpoint"] == pytest.approx([0.8, 0.5, 0.35, 0.5])
    assert patients["detector_score:endpoint"] == pytest.approx([0.8, 0.35])
    assert patients["classifier_score:endpoint"] == pytest.approx([16 / 17, 0.2])
    assert points.points["patient"]["detector_score:endpoint"].threshold == pytest.approx(0.575)
    assert patients["fused_positive:endpoint"].tolist() == [1, 0]


def test_a_softmax_gives_the_probability_among_the_two_without_ties():
    _, images, _ = fitted(SOFTMAX, "malignant:benign", [0.3, 0.01, 1, 1], [0.1, 0.09, 1e-30, 1e-20], [0, 1, 2, 3])
    scores = images["classifier_score:endpoint"]
    assert scores[:2] == pytest.approx([0.75, 0.1])
    assert scores[2] > scores[3]


def test_one_class_keeps_its_own_score_and_gets_its_own_threshold():
    points, images, _ = fitted(BOXED, "malignant", [0.9, 0.5, 0.7, 0.1], [0, 0.9, 0.9, 0.2], [0, 1, 2, 3])
    assert images["detector_score:endpoint"].tolist() == [0.9, 0.5, 0.7, 0.1]
    assert points.points["image"]["detector_score:endpoint"].threshold == pytest.approx(0.6)
