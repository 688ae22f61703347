"""index.html of `predict`: the viewer, on what was found."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from data_tools.pixels.drawing import window_names
from data_tools.status import Status, has_finding, is_boxed, is_known, is_negative
from data_tools.tables import CORNERS
from data_tools.task import Task
from detect.evaluation.operating import OperatingPoints
from detect.evaluation.tables import MODELS
from detect.inference.predictor import Predictor
from detect.outputs.pictures import Pictures
from detect.outputs.truth import Truth
from detect.report.page import Link, counted, write_page
from detect.report.viewer.content import (
    Boxes,
    Coded,
    Content,
    Opinion,
    PictureSet,
    Rows,
    Worklist,
    in_reading_order,
    layout_of,
)
from detect.report.viewer.readings import Tone, called_classes, facts_of, finding_rows, reading_of, verdicts_of

INDEX_FILES = ("index.html",)
_UNDECIDED = ("incomplete", "failed")
_NOT_DRAWN = {
    "none": "Predicted with --overlays none, which draws no pictures.",
    "positive": "Predicted with --overlays positive, which draws only the images that a model flags.",
}


def write_index(
    folder: Path,
    images: pd.DataFrame,
    boxes: pd.DataFrame,
    patients: pd.DataFrame,
    predictor: Predictor,
    pictures: Pictures,
) -> None:
    images, patients = _tables(images, patients, pictures)
    task = predictor.description.task
    windows = window_names(predictor.description.preprocessing)
    content = _content(images, boxes, patients, predictor.operating, task, _picture_set(images, pictures, windows))
    failed = images["result"] == "failed"
    write_page(
        folder / "index.html",
        "index.html",
        content=replace(content, true_boxes=Boxes.of(_true_boxes(pictures.truths), images["image_id"])),
        images=int((~failed).sum()),
        patients=len(patients),
        undecided=_undecided(images, patients),
    )


def _tables(images: pd.DataFrame, patients: pd.DataFrame, pictures: Pictures) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both in the viewer's order, with the truth, `problem` and `undecided`."""
    images = images.fillna({"group": "", "series": "", "error": ""})
    images["group"] = images["group"].mask(images["group"] == "", images["image_id"])
    images = in_reading_order(images).reset_index(drop=True)
    for name in ("status", "label", "split", "patient_status"):
        known = {image_id: str(getattr(truth, name)) for image_id, truth in pictures.truths.items()}
        images[name] = images["image_id"].map(known).astype(object).fillna("")

    patients = patients.set_index("group").reindex(images["group"].unique()).rename_axis("group").reset_index()
    if "result" not in patients:  # TEMPORARY
        flagged = patients.filter(regex="^[a-z]+_positive$").astype(float).eq(1).any(axis=1)
        incomplete = patients.get("incomplete", 1) == 1
        patients["result"] = np.where(flagged, "positive", np.where(incomplete, "incomplete", "negative"))
        patients["result"] = patients["result"].mask(patients["images"].isna(), "failed")
        patients["incomplete"] = incomplete * 1
    patients["undecided"] = patients["result"].isin(_UNDECIDED) | (patients["incomplete"] == 1)
    images["undecided"] = images["group"].isin(patients["group"][patients["undecided"]])
    images["problem"] = images["error"]
    return images, patients.assign(**_patient_truth(images))


def _joined(labels: pd.Series, groups: pd.Series) -> np.ndarray:
    """For each patient, every name in their images' labels."""
    pairs = pd.DataFrame({"group": groups, "name": labels})[labels != ""].drop_duplicates()
    joined: dict[str, set[str]] = {}
    for group, label in pairs.itertuples(index=False):
        joined.setdefault(group, set()).update(label.split("|"))
    return np.array(["|".join(sorted(joined.get(group, ()))) for group in groups.unique()], object)


def _patient_truth(images: pd.DataFrame) -> dict[str, np.ndarray]:
    """From the images that were given, which may be only some of those that the dataset has for a patient."""

    def anywhere(mask: pd.Series) -> np.ndarray:
        return mask.groupby(images["group"], sort=False).any().to_numpy()

    status = images["status"]
    open_question = ~is_known(status)
    cases = {
        Status.BOXED: anywhere(is_boxed(status)),
        Status.POSITIVE: anywhere(has_finding(status) | open_question & has_finding(images["patient_status"])),
        Status.UNKNOWN: anywhere(open_question & ~is_negative(images["patient_status"])),
        Status.NEGATIVE: anywhere(status != ""),
    }
    statuses = np.select(list(cases.values()), list(cases), "")
    ill = cases[Status.POSITIVE]
    labels = images["label"].where(has_finding(status) | ~ill[pd.factorize(images["group"])[0]], "")
    return {
        "status": statuses,
        "label": _joined(labels, images["group"]),
        "split": _joined(images["split"], images["group"]),
    }


def _content(
    images: pd.DataFrame,
    boxes: pd.DataFrame,
    patients: pd.DataFrame,
    operating: OperatingPoints,
    task: Task,
    pictures: PictureSet,
) -> Content:
    models = [model for model in MODELS if any(name.startswith(f"{model}_score") for name in images)] or MODELS[:1]
    of_images = [reading_of(images, model, operating, task, "image") for model in models]
    of_patients = [reading_of(patients, model, operating, task, "patient") for model in models]
    leading = len(models) - 1  # the fused model where there is one

    image_calls = _calls(images, task, _image_classes(images, models, task))
    patient_calls = _calls(patients, task, pd.Series(_joined(image_calls["classes"], images["group"])))
    patient_calls["incomplete"] = patients["undecided"]
    suspicion = of_images[leading].probabilities
    runs = finding_rows(images, image_calls["tone"], suspicion)
    opinion = Opinion(
        reading=leading,
        images=verdicts_of(image_calls, images, task),
        patients=verdicts_of(patient_calls, patients, task),
        detector="detector" if "detector" in models else "",
        findings=_with_linked_findings(runs, images, boxes),
    )
    return Content(
        images=Rows(images["image_id"].tolist(), facts_of(images, task), of_images),
        patients=Rows(patients["group"].tolist(), facts_of(patients, task), of_patients),
        layout=layout_of(images, patients, whole=True),
        pictures=pictures,
        true_boxes=Boxes.of(_true_boxes({}), images["image_id"]),
        lists=[
            Worklist("patients", "Patients", "patients", _ranked(patient_calls, of_patients[leading].probabilities), 0),
            Worklist("images", "Images", "images", _ranked(image_calls, suspicion), 0),
        ],
        boxes={"detector": Boxes.of(boxes, images["image_id"])},
        opinions=[opinion],
    )


def _image_classes(images: pd.DataFrame, models: Sequence[str], task: Task) -> pd.Series:
    """The detector's, whose boxes are seen; where it names none, the classifier's."""
    classes = pd.Series("", images.index, object)
    for model in models:
        classes = classes.where(classes != "", called_classes(images, model, task))
    return classes


def _calls(table: pd.DataFrame, task: Task, classes: pd.Series) -> pd.DataFrame:
    """The `result` of images.csv or patients.csv, but for an image of a patient who is undecided."""
    result = table["result"].astype(object)
    clear = result.isin(["negative", task.negative])
    partial = clear & table["undecided"]
    tone = np.select(
        [result.isin(_UNDECIDED), partial, clear], [Tone.UNDECIDED, Tone.PARTIAL, Tone.CLEAR], Tone.FINDING
    )
    classes = classes.mask(result.isin(task.findings), result)
    return pd.DataFrame(
        {
            "result": result.mask(partial, "nothing on this image"),
            "tone": tone,
            "classes": classes.where(tone == Tone.FINDING, ""),
        }
    )


def _ranked(calls: pd.DataFrame, suspicion: np.ndarray) -> np.ndarray:
    """Rows by suspicion. Those that are undecided come before every one that is clear."""
    keys = np.nan_to_num(suspicion)
    undecided = (calls["tone"] == Tone.UNDECIDED).to_numpy()
    highest_clear = keys[calls["tone"] == Tone.CLEAR].max(initial=0)
    return np.lexsort((-keys, ~undecided, -np.where(undecided, keys.clip(highest_clear), keys)))


def _with_linked_findings(runs: np.ndarray, images: pd.DataFrame, boxes: pd.DataFrame) -> np.ndarray:
    """One run of flagged slices may hold several findings; each is visited where its box scores highest."""
    peaks = boxes.sort_values("score", ascending=False).drop_duplicates("finding")["image_id"]
    of_boxes = np.flatnonzero(images["image_id"].isin(peaks))
    unboxed = runs[~images["image_id"].iloc[runs].isin(boxes["image_id"])]
    return np.union1d(of_boxes, unboxed)


def _true_boxes(truths: dict[str, Truth]) -> pd.DataFrame:
    rows = [(image_id, box.name, *box.corners) for image_id, truth in truths.items() for box in truth.boxes]
    return pd.DataFrame(rows, columns=["image_id", "class", *CORNERS])


def _picture_set(images: pd.DataFrame, pictures: Pictures, windows: list[str]) -> PictureSet:
    drawn = [pictures.drawn.get(image_id) for image_id in images["image_id"].tolist()]
    absent = pd.Series(["" if found else _NOT_DRAWN.get(pictures.overlays, "") for found in drawn], dtype=object)
    about = images[["width", "height"]].astype(float).fillna(1).astype(int)
    about["heat"] = [bool(found and found.heat) for found in drawn]
    about["absent"] = absent.mask(images["result"] == "failed", "It was not scored: " + images["error"] + ".")
    return PictureSet(windows, [found.stem if found else "" for found in drawn], Coded.of(about))


def _undecided(images: pd.DataFrame, patients: pd.DataFrame) -> list[Link]:
    """What the page warns of, above all else."""
    links = []
    failed = patients["result"] == "failed"
    for result, chosen in {"incomplete": patients["undecided"] & ~failed, "failed": failed}.items():
        if count := chosen.sum():
            links.append(Link(counted(count, f"{result} patient"), {"list": "patients", "result": result}))
    if count := (images["result"] == "failed").sum():
        links.append(Link(counted(count, "failed file"), {"list": "images", "result": "failed"}))
    return links
