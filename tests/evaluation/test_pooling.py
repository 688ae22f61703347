"""A patient's score."""

import numpy as np
import pytest

from data_tools.task import Task
from detect.evaluation.evidence import Evidence
from detect.evaluation.operating import OperatingPoints
from detect.evaluation.tables import pool_by_patient

TASK = Task(findings=["a"], has_any=True, has_boxes=False)


@pytest.mark.parametrize(
    ("pooling", "expected"), [("highest", [11, 5]), ("top-3", [10, 4]), ("top-tenth", [10.5, 5]), ("mean", [5.5, 4])]
)
def test_poolings(pooling, expected):
    patient = np.array([1, *[0] * 12, 1])
    values = np.array([3.0, *range(12), 5])
    task = Task(findings=["a", "b"], negative="well", has_any=True, has_boxes=False)
    scores = {"classifier_score": values, "classifier_score:well": -values, "detector_score": values}
    pooled = pool_by_patient(scores, patient, task, {"classifier": pooling})
    assert pooled["classifier_score"].tolist() == (-pooled["classifier_score:well"]).tolist() == expected
    assert pooled["detector_score"].tolist() == [11, 5]


def evidence(patients, ill_slices, lift):
    """Only patients are labelled. They have 40 slices, and half of them are ill."""
    patient = np.repeat(np.arange(patients), 40)
    shows = (patient % 2 == 1) & (np.arange(len(patient)) % 40 < ill_slices)
    scores = np.random.default_rng(0).normal(size=len(patient)) + lift * shows
    truth = {"image": {"": np.where(patient % 2, np.nan, 0)}, "patient": {"": np.arange(patients) % 2.0}}
    return Evidence({"classifier_score": scores}, truth, patient)


def test_the_highest_stays_unless_validation_shows_a_gain():
    def chosen(*arguments, **options):
        return OperatingPoints.fit(evidence(*arguments), TASK, "youden", **options).poolings

    assert chosen(100, 30, 0.5) == {"classifier": "mean"}  # faint, on many slices
    assert chosen(100, 1, 4) == {}  # plain, on one
    assert chosen(18, 30, 0.5) == {}
    assert chosen(100, 30, 0.5, poolings={}) == {}  # as a stored run has it


def test_without_a_positive_image_images_take_the_threshold_of_patients():
    points = OperatingPoints.fit(evidence(18, 1, 9), TASK, "youden").points
    assert points["image"]["classifier_score"].threshold == points["patient"]["classifier_score"].threshold > 3
