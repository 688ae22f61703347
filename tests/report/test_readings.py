import numpy as np
import pandas as pd
import pytest

from data_tools.status import Status
from data_tools.task import Task
from detect.outputs.truth import Truth
from detect.report.index_tables import boxed_elsewhere, viewer_tables
from detect.report.viewer.content import layout_of
from detect.report.viewer.readings import calls_of, verdicts_of

GRADES = Task(findings=["mild", "severe"], negative="normal", has_any=True, has_boxes=False, exclusive=True)
SIGNS = Task(findings=["stop", "yield"], has_any=False, has_boxes=False, exclusive=True)
LESIONS = Task(findings=["cyst", "mass"], has_any=True, has_boxes=True)
CYST = {"positive": 1, "positive:cyst": 1, "positive:mass": 0}


@pytest.mark.parametrize(
    ("task", "said", "status", "label", "result", "outcomes"),
    [
        (GRADES, {"positive": 1, "class": "mild"}, "positive", "mild", "mild", ["hit"]),
        (GRADES, {"positive": 1, "class": "mild"}, "positive", "severe", "mild", ["hit", "wrong class"]),
        (GRADES, {"positive": 1, "class": "mild"}, "negative", "normal", "mild", ["false alarm"]),
        (GRADES, {"positive": 0, "class": "normal"}, "positive", "mild", "negative", ["miss"]),
        (GRADES, {"positive": 0, "class": "normal"}, "negative", "normal", "negative", ["correct negative"]),
        (SIGNS, {"class": "stop"}, "positive", "yield", "stop", ["wrong class"]),
        (LESIONS, CYST, "boxed", "cyst|mass", "cyst", ["hit", "wrong class"]),
        (LESIONS, CYST, "positive", "", "cyst", ["hit", "ill but unboxed"]),
        (LESIONS, CYST, "unknown", "", "cyst", []),
        (LESIONS, {"positive": 1}, "boxed", "mass", "positive", ["hit"]),  # another tool's, without classes
    ],
)
def test_outcomes(task, said, status, label, result, outcomes):
    calls = calls_of(pd.DataFrame([said]).add_prefix("classifier_"), "classifier", task)
    (verdict,) = verdicts_of(calls, pd.DataFrame({"status": [status], "label": [label]}), task).values
    assert verdict.results == [result]
    assert verdict.outcomes == outcomes


def test_what_was_not_seen_of_a_patient_is_left_open():
    images = pd.DataFrame({"group": list("aaaabbbb"), "position": [1, 2, 3, 7] * 2, "result": "negative", "error": ""})
    images = images.assign(image_id=images["group"] + images["position"].astype(str), series=images["group"])
    patients = pd.DataFrame(
        {"group": list("abc"), "result": ["negative", "incomplete", "failed"], "incomplete": [0, 1, 1], "problem": "?"}
    )
    truths = dict.fromkeys(images["image_id"], Truth(Status.NEGATIVE, patient_status=Status.BOXED))
    images, patients = viewer_tables(images, patients, truths)
    assert patients["status"].tolist() == ["negative", "positive", ""]
    assert images["result"].iloc[-1] == "failed"  # so that the third patient can be opened
    np.testing.assert_array_equal(layout_of(images, patients, whole=True).after_gaps, [7])


def test_a_box_is_elsewhere_only_if_none_on_its_image_touches_a_true_one():
    columns = ["image_id", "x1", "y1", "x2", "y2"]
    true = pd.DataFrame([[name, 10, 10, 20, 20] for name in "abc"], columns=columns)
    found = [["a", 0, 0, 5, 5], ["a", 19, 19, 30, 30], ["b", 10, 20, 20, 30], ["d", 0, 0, 5, 5]]
    assert boxed_elsewhere(pd.DataFrame(found, columns=columns), true) == {"b"}
