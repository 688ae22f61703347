"""suspects.csv and suspects.html of `compare`: labels to look at again."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.pixels.preprocessing import Preprocessing
from data_tools.tables import write_table
from detect.evaluation.comparison import Source
from detect.evaluation.measure import decide
from detect.evaluation.suspects import Kind, find_suspects
from detect.evaluation.tables import Predictions
from detect.report.page import counted, write_page
from detect.report.viewer.content import (
    Boxes,
    Coded,
    Content,
    Opinion,
    Rows,
    Worklist,
    address_name,
    in_reading_order,
    layout_of,
)
from detect.report.viewer.embedding import Embedded, Limits, context_rows, embed
from detect.report.viewer.readings import calls_of, facts_of, reading_of, verdicts_of
from detect.report.viewer.stops import finding_rows, opening_rows

TABLE = "suspects.csv"
PAGE = "suspects.html"
SUSPECT_FILES = (TABLE, PAGE)
LIMITS = Limits(megabytes=8, images=600, megapixels=500)
_MOST_LISTED = 300  # images; more than anyone reads in one sitting
_SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}


@dataclass(frozen=True)
class Suspects:
    """What the report says of them."""

    count: int
    basis: str  # which images were checked, by which scores


def write_suspects(folder: Path, sources: Sequence[Source], dataset: Dataset, preprocessing: Preprocessing) -> Suspects:
    """By the first source that has out-of-fold scores, or else the first. With no suspect there is no page."""
    source = next((source for source in sources if source.out_of_fold is not None), sources[0])
    held_out = _held_out(source)
    suspects = find_suspects(dataset, held_out, source.task)
    write_table(folder / TABLE, suspects)
    images = dataset.images[dataset.images["image_id"].isin(held_out.images["image_id"])]
    basis = _basis(source, dataset, images)
    if len(suspects):
        listed = suspects[suspects["image_id"].isin(suspects["image_id"].unique()[:_MOST_LISTED])]
        images = in_reading_order(images[images["group"].isin(listed["group"])]).reset_index(drop=True)
        content, embedded = _content(listed, images, held_out, source, dataset, preprocessing)
        write_page(
            folder / PAGE,
            "suspects.html",
            count=len(suspects),
            listed=len(listed),
            basis=basis,
            content=content,
            embedded=embedded,
        )
    return Suspects(len(suspects), basis)


def _held_out(source: Source) -> Predictions:
    """Where every image is in a fold, `val` is the out-of-fold scores."""
    parts = [source.out_of_fold, None if source.val is source.out_of_fold else source.val, source.test]
    joined = Predictions.join([part for part in parts if part is not None])
    return decide(joined, source.operating, source.task)


def _basis(source: Source, dataset: Dataset, images: pd.DataFrame) -> str:
    scored = images["split"].value_counts()
    counts = ", ".join(f"{scored[split]:,} {name}" for split, name in _SPLIT_NAMES.items() if split in scored)
    by = f" by {source.name}" if source.prefix else ""
    checked = f"Checked{by}: {counted(len(images), 'image')} ({counts}), each by a model that did not train on it."
    if "train" in scored or not len(dataset.rows("train")):
        return checked
    return (
        f"{checked} The training split was not checked, since a model learns the mistakes in its own labels. "
        "To check it, train with --folds 3."
    )


def _content(
    suspects: pd.DataFrame,
    images: pd.DataFrame,
    held_out: Predictions,
    source: Source,
    dataset: Dataset,
    preprocessing: Preprocessing,
) -> tuple[Content, Embedded]:
    """`images` are all those of the suspects' patients, so that a series can be stepped through."""
    task = source.task
    ids = images["image_id"]
    patients = images[["group"]].drop_duplicates().merge(dataset.patients)
    layout = layout_of(images, patients, whole=True)
    of_images = images[["image_id"]].merge(held_out.images)
    pooled = source.operating.pool(Predictions(of_images, None).scores(), layout.patient, task)
    of_patients = pd.DataFrame(source.operating.apply(pooled, task, "patient"))
    models = held_out.models
    leading = "detector" if "detector" in models else models[-1]
    image_readings = [reading_of(of_images, model, source.operating, task, "image") for model in models]
    patient_readings = [reading_of(of_patients, model, source.operating, task, "patient") for model in models]
    scores = image_readings[models.index(leading)].scores
    calls = calls_of(of_images, leading, task)
    patient_verdicts = verdicts_of(calls_of(of_patients, leading, task), patients, task)

    boxes = {}
    if held_out.boxes is not None and leading == "detector":
        lowest = suspects["score"][suspects["kind"] == Kind.MISSING_BOX].min()
        shown = held_out.boxes["score"] >= np.fmin(lowest, source.operating.box_threshold())
        boxes[leading] = Boxes.of(held_out.boxes[shown], ids)
    opinion = Opinion(
        reading=models.index(leading),
        images=verdicts_of(calls, images, task),
        patients=patient_verdicts,
        basis=f"Results are the {leading}'s. “Truth” is the label that is in doubt.",
        detector=leading if boxes else "",
        findings=finding_rows(images, calls["tone"], scores),
        openings=opening_rows(images, patients, patient_verdicts, scores),
    )
    lists = [_worklist("All suspects", suspects, ids)]
    lists += [_worklist(kind.capitalize(), part, ids) for kind, part in suspects.groupby("kind", sort=False)]
    embedded = embed(dataset, images, preprocessing, LIMITS, lists[0].rows, context_rows(lists[0].rows, layout))
    content = Content(
        images=Rows(ids.tolist(), facts_of(images, task), image_readings),
        patients=Rows(patients["group"].tolist(), facts_of(patients, task), patient_readings),
        layout=layout,
        pictures=embedded.pictures,
        true_boxes=Boxes.of(dataset.boxes, ids),
        lists=lists,
        boxes=boxes,
        opinions=[opinion],
    )
    return content, embedded


def _worklist(title: str, suspects: pd.DataFrame, ids: pd.Series) -> Worklist:
    """An image is listed once, with all that is doubted on it."""
    words = suspects["kind"].mask(suspects["kind"] == Kind.WRONG_CLASS, suspects["suggested"].astype(str) + "?")
    remarks = words.groupby(suspects["image_id"], sort=False).agg(lambda texts: ", ".join(texts.unique()))
    return Worklist(
        name=address_name(title).lower(),
        title=title,
        level="images",
        rows=pd.Index(ids).get_indexer(remarks.index),
        opinion=0,
        remarks=Coded.of(pd.DataFrame({"text": remarks, "warning": False})),
    )
