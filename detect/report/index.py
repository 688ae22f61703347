"""index.html of `predict`: the viewer, on what was found."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from data_tools.pixels.drawing import View, window_names
from data_tools.task import Task
from detect.evaluation.tables import Predictions
from detect.inference.predictor import Predictor
from detect.inference.result import FAILED, INCOMPLETE, NEGATIVE
from detect.outputs.pictures import Pictures
from detect.outputs.unfamiliar import is_unfamiliar, unfamiliar_warning
from detect.report.index_tables import boxed_elsewhere, true_box_table, viewer_tables
from detect.report.page import Link, counted, write_page
from detect.report.viewer.content import (
    Boxes,
    Coded,
    Content,
    Opinion,
    PictureSet,
    Rows,
    Worklist,
    layout_of,
)
from detect.report.viewer.readings import Tone, called_classes, facts_of, reading_of, verdicts_of
from detect.report.viewer.stops import finding_rows, opening_rows

INDEX_FILES = ("index.html",)
_BY_BOTH = "Results are positive where the detector says so, and “not localized” where only the classifier does."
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
    unfamiliar = unfamiliar_warning(images, patients)
    images, patients = viewer_tables(images, patients, pictures.truths)
    write_page(
        folder / "index.html",
        "index.html",
        content=_content(images, boxes, patients, predictor, pictures),
        images=(images["error"] == "").sum(),
        patients=len(patients),
        undecided=_undecided(images, patients),
        unfamiliar=unfamiliar,
    )


def _content(
    images: pd.DataFrame, boxes: pd.DataFrame, patients: pd.DataFrame, predictor: Predictor, pictures: Pictures
) -> Content:
    task = predictor.description.task
    models = Predictions(images, None).models or list(predictor.models)  # there is no score if every file failed
    of_images = [reading_of(images, model, predictor.operating, task, "image") for model in models]
    of_patients = [reading_of(patients, model, predictor.operating, task, "patient") for model in models]
    leading = len(models) - 1  # the fused model where there is one

    true_boxes = true_box_table(pictures.truths)
    image_calls = _calls(images, models, task)
    image_calls["elsewhere"] = images["image_id"].isin(boxed_elsewhere(boxes, true_boxes, images, by="image_id"))
    patient_calls = _calls(patients, models, task)
    patient_calls["elsewhere"] = patients["group"].isin(boxed_elsewhere(boxes, true_boxes, images, by="group"))
    patient_calls["incomplete"] = patients["undecided"]
    suspicion = of_images[leading].probabilities
    patient_order = _ranked(patient_calls, of_patients[leading].probabilities)
    patient_verdicts = verdicts_of(patient_calls, patients, task)
    opinion = Opinion(
        reading=leading,
        images=verdicts_of(image_calls, images, task),
        patients=patient_verdicts,
        basis=_BY_BOTH if len(models) > 1 else f"Results are the {models[0]}'s.",
        detector="detector" if "detector" in models else "",
        findings=finding_rows(images, image_calls["tone"], suspicion, linked=boxes),
        openings=opening_rows(images, patients, patient_verdicts, suspicion),
    )
    return Content(
        images=Rows(images["image_id"].tolist(), facts_of(images, task), of_images),
        patients=Rows(patients["group"].tolist(), facts_of(patients, task), of_patients),
        layout=layout_of(images, patients, whole=True),
        pictures=_picture_set(images, pictures, window_names(predictor.description.preprocessing)),
        true_boxes=Boxes.of(true_boxes, images["image_id"]),
        lists=[
            Worklist("patients", "Patients", "patients", patient_order, opinion=0),
            Worklist("images", "Images", "images", _ranked(image_calls, suspicion), opinion=0),
        ],
        boxes={"detector": Boxes.of(boxes, images["image_id"])},
        opinions=[opinion],
    )


def _classes(table: pd.DataFrame, models: Sequence[str], task: Task) -> pd.Series:
    """The detector's, whose boxes are seen; where it names none, the classifier's."""
    classes = pd.Series("", table.index, object)
    for model in models:
        classes = classes.where(classes != "", called_classes(table, model, task))
    return classes


def _calls(table: pd.DataFrame, models: Sequence[str], task: Task) -> pd.DataFrame:
    """The `result` of images.csv or patients.csv, but for an image of a patient who is undecided."""
    result = table["result"].astype(object)
    clear = result.isin([NEGATIVE, task.negative])
    partial = clear & table["undecided"]
    undecided = result.isin([FAILED, INCOMPLETE]) & table["undecided"]  # a class may have either name
    tone = np.select([undecided, partial, clear], [Tone.UNDECIDED, Tone.PARTIAL, Tone.CLEAR], Tone.FINDING)
    classes = _classes(table, models, task).mask(result.isin(task.findings), result)
    return pd.DataFrame(
        {
            "result": result.mask(partial, "nothing on this image"),
            "tone": tone,
            "classes": classes.where(tone == Tone.FINDING, ""),
            "unfamiliar": is_unfamiliar(table),
        }
    )


def _ranked(calls: pd.DataFrame, suspicion: np.ndarray) -> np.ndarray:
    """Rows by suspicion. Those that are undecided come before every one that is clear."""
    keys = np.nan_to_num(suspicion)
    undecided = (calls["tone"] == Tone.UNDECIDED).to_numpy()
    highest_clear = keys[calls["tone"] == Tone.CLEAR].max(initial=0)
    return np.lexsort((-keys, ~undecided, -np.where(undecided, keys.clip(highest_clear), keys)))


def _picture_set(images: pd.DataFrame, pictures: Pictures, windows: list[str]) -> PictureSet:
    drawn = [pictures.drawn.get(image_id) for image_id in images["image_id"].tolist()]
    absent = pd.Series(["" if found else _NOT_DRAWN.get(pictures.overlays, "") for found in drawn], dtype=object)
    about = images[["width", "height"]].astype(float).fillna(1).astype(int)
    about["heat"] = [bool(found and found.heat) for found in drawn]
    views = [found.view if found else View() for found in drawn]
    about[list(View._fields)] = pd.DataFrame(views)
    about["absent"] = absent.mask(images["error"] != "", "It was not scored: " + images["error"] + ".")
    return PictureSet(windows, [found.stem if found else "" for found in drawn], Coded.of(about))


def _undecided(images: pd.DataFrame, patients: pd.DataFrame) -> list[Link]:
    """What the page warns of, above all else."""
    links = []
    failed = patients["undecided"] & (patients["result"] == FAILED)
    for result, chosen in {INCOMPLETE: patients["undecided"] & ~failed, FAILED: failed}.items():
        if count := chosen.sum():
            links.append(Link(counted(count, f"{result} patient"), {"list": "patients", "result": result}))
    if count := (images["error"] != "").sum():
        links.append(Link(counted(count, "failed file"), {"list": "images", "result": FAILED}))
    return links
