from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from data_tools.dataset.audit import note_counts
from data_tools.notes import Notes
from data_tools.pixels.drawing import View
from data_tools.pixels.header import Header
from data_tools.status import Status
from data_tools.task import Task
from detect.outputs.truth import Truth
from detect.report.index import _calls
from detect.report.index_tables import boxed_elsewhere, viewer_tables
from detect.report.viewer.content import layout_of
from detect.report.viewer.readings import Tone, calls_of, verdicts_of
from detect.report.viewer.stops import finding_rows, opening_rows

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
    found = pd.DataFrame(found, columns=columns)
    images = pd.DataFrame({"image_id": list("abcd"), "group": ["ann", "ann", "bo", "bo"]})
    assert boxed_elsewhere(found, true, images, by="image_id") == {"b"}
    assert boxed_elsewhere(found, true, images, by="group") == {"bo"}  # boxed on another slice than the true one


def test_a_patients_class_is_the_one_called_for_the_patient():
    said = {"detector_positive": 0, "detector_class": "", "classifier_positive": 1, "classifier_class": "mass"}
    patients = pd.DataFrame([{**said, "result": "positive, not localized", "undecided": False}])
    assert _calls(patients, ["detector", "classifier"], LESIONS)["classes"].tolist() == ["mass"]


def series(ill):
    images = pd.DataFrame({"status": ["boxed" if mark == "x" else "negative" for mark in ill]})
    return images.assign(group="a", series="a", image_id=images.index.astype(str))


@pytest.mark.parametrize(
    ("flagged", "ill", "stops"),
    [
        ("xx....", "..xx..", [0, 2]),
        ("xxxx..", "..xx..", [0, 2]),
        (".xx...", "xxxx.x", [1, 5]),
        ("......", "......", []),
    ],
)
def test_next_finding_lands_once_on_every_true_finding(flagged, ill, stops):
    images = series(ill)
    tones = pd.Series([Tone.FINDING if mark == "x" else Tone.CLEAR for mark in flagged])
    suspicion = np.linspace(0.9, 0.1, len(ill))
    boxes = images[tones == Tone.FINDING].assign(finding=1, score=suspicion[tones == Tone.FINDING])
    assert finding_rows(images, tones, suspicion).tolist() == stops
    assert finding_rows(images, tones, suspicion, linked=boxes).tolist() == stops


@pytest.mark.parametrize(("positive", "opening"), [(0, 3), (1, 1)])
def test_a_missed_patient_opens_on_the_lesion(positive, opening):
    patients = pd.DataFrame({"group": ["a"], "status": "boxed", "label": "cyst", "detector_positive": positive})
    verdicts = verdicts_of(calls_of(patients, "detector", LESIONS), patients, LESIONS)
    suspicion = np.array([np.nan, 0.4, 0.1, 0.2])
    assert opening_rows(series("..xx"), patients, verdicts, suspicion).tolist() == [opening]


@pytest.mark.parametrize(
    ("plane", "turn", "words"),
    [
        ("axial", "flip+mirror", "right is on the right, and their front at the bottom."),
        ("axial", "transpose+mirror", "right is at the bottom, and their front on the left."),
        ("sagittal", "mirror", "front is on the right, and their head at the top."),
        ("axial", "reverse+aspect=2", ""),
    ],
)
def test_a_turned_scan_says_where_the_patients_sides_are(plane, turn, words):
    view = View.of(SimpleNamespace(header=Header(plane=plane, turn=turn)))
    assert view.turned.removeprefix("Not the usual view: the patient's ") == words


def test_notes_in_a_report_name_their_image_and_no_local_folder(tmp_path):
    notes = Notes()
    notes.add("boxes clipped", [f"{tmp_path / 'a.xml'}, object 2"], "why", images=["a.png"])
    notes.add("masks skipped", [tmp_path / name for name in ("p10/1.png", "p11/1.png")], "why")
    assert note_counts(notes.table())["which"].tolist() == ["a.xml, object 2 (a.png)", "p10/1.png, p11/1.png"]
