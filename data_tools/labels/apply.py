"""From label files to each image's patient, status and boxes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from data_tools.catalogue.names import folder_of
from data_tools.catalogue.patients import assign_groups, require_groups
from data_tools.errors import UserError, some
from data_tools.labels.attach import attach_to_files, attach_to_patients, patients_from_labels, restore_zeros
from data_tools.labels.boxes import check_stated_sizes, clean_boxes
from data_tools.labels.choice import announce, refuse_two_readings, wanted_class_folders
from data_tools.labels.classes import settle_classes
from data_tools.labels.formats.ultralytics import PROJECT_SUFFIXES
from data_tools.labels.gather import Gathered, gather
from data_tools.labels.inputs import Inputs
from data_tools.labels.label_file import Context
from data_tools.labels.matching import Matcher
from data_tools.labels.source import EXTRA, Source, make_rows
from data_tools.labels.splits import SPLIT_WORDS, stated_splits
from data_tools.labels.status import settle_status
from data_tools.labels.unmatched import account_for_unmatched, split_unmatched
from data_tools.notes import Notes
from data_tools.settings import DataSettings
from data_tools.status import is_known, is_negative
from data_tools.task import Task


@dataclass(frozen=True)
class Labels:
    """The label files as read, before any image is decoded."""

    gathered: Gathered
    context: Context


@dataclass(frozen=True)
class Labelled:
    """Series and tables share the index of `images`."""

    images: pd.DataFrame  # the catalogue's, with `group`, `status`, `label` and what `patient_table` needs
    boxes: pd.DataFrame  # `image` (an index of `images`), `class` and the corners
    ignored: pd.DataFrame  # the same and `crowd`, for regions that are neither findings nor background
    task: Task
    extras: pd.DataFrame  # the label tables' other columns
    patients: pd.Series  # as the labels name them, or empty
    splits: pd.Series  # as the labels state them, or empty
    category_ids: dict[str, str]


def read_all_labels(inputs: Inputs, settings: DataSettings, notes: Notes) -> Labels:
    context = Context(inputs.root, Matcher(inputs.files), settings, notes)
    return Labels(gather(inputs, context), context)


def apply_labels(
    labels: Labels, inputs: Inputs, images: pd.DataFrame, settings: DataSettings, notes: Notes
) -> Labelled:
    context = labels.context
    sources = labels.gathered.sources
    sources = restore_zeros(sources, images, settings.group) if sources else []
    parts = [attach_to_files(source, images, context).assign(source=n) for n, source in enumerate(sources)]
    rows = pd.concat(parts or [make_rows([]).assign(file=-1, image=-1, shared=False, source=0)], ignore_index=True)
    by_labels = patients_from_labels(rows, images)
    images["group"] = assign_groups(images, by_labels, settings.group)
    rows = attach_to_patients(rows, [by_labels, images["group"], images["patient"]])

    rows, lost = split_unmatched(rows, sources, images, context)
    refuse_two_readings(rows, sources, images)
    if folders := wanted_class_folders(rows, labels.gathered, inputs, images, settings):
        rows = pd.concat([rows, attach_to_files(folders, images, context).assign(source=len(sources))])
        sources = [*sources, folders]
    announce(rows, sources, inputs, settings)
    check_stated_sizes(rows, images)

    rows, task = settle_classes(pd.concat([rows, lost], ignore_index=True), images, settings, notes)
    lost = rows[rows["image"] < 0]
    rows = rows[rows["image"] >= 0]
    drawn = clean_boxes(rows, images, settings, notes)
    images = settle_status(images, rows, drawn.boxes, _background(rows, sources, images), settings, notes)
    images = account_for_unmatched(lost, rows, images, context).drop(columns="assumed_negative")
    images.loc[is_negative(images["status"]), "label"] = task.negative
    images["group"] = require_groups(images)
    return Labelled(
        images=images,
        boxes=drawn.boxes,
        ignored=drawn.ignored,
        task=_complete(task, images, len(drawn.boxes) > 0, settings),
        extras=_extra_columns(rows),
        patients=by_labels,
        splits=stated_splits(rows, sources).reindex(images.index).fillna(""),
        category_ids=context.category_ids,
    )


def _background(rows: pd.DataFrame, sources: list[Source], images: pd.DataFrame) -> np.ndarray:
    """Where YOLO's convention holds.

    A split's folder without a single label file was not labelled, nor was one that data.yaml leaves out.
    """
    numbers = [number for number, source in enumerate(sources) if source.absent_is_negative]
    if not numbers:
        return np.zeros(len(images), bool)
    words = "|".join(SPLIT_WORDS)
    splits = images["file"].str.lower().str.extract(rf"(?:^|/)((?:{words})\d*)/")[0].fillna("")
    labelled = rows["image"][rows["source"].isin(numbers)].unique()
    background = splits.isin(splits[labelled])
    projects = [number for number, source in enumerate(sources) if source.path.suffix.lower() in PROJECT_SUFFIXES]
    if len(listed := rows["image"][rows["source"].isin(projects)]):
        folders = images["file"].map(folder_of)
        background &= images.index.isin(listed) | folders.isin(folders[labelled])
    return background.to_numpy()


def _complete(task: Task, images: pd.DataFrame, has_boxes: bool, settings: DataSettings) -> Task:
    """The task with what only the finished labels tell."""
    labels = images["label"]
    if not has_boxes:  # an image that nobody labelled may show all of its patient's classes
        labels = labels.where(is_known(images["status"]), images["patient_label"])
    exclusive = not labels.str.contains("|", regex=False).any()
    task = task.model_copy(update={"exclusive": exclusive, "has_boxes": has_boxes})
    if not task.negative and task.softmax and task.has_any:
        task = task.model_copy(update={"exclusive": False})
    if settings.class_order and (not task.softmax or sorted(settings.class_order) != sorted(task.classes)):
        raise UserError(
            "class_order is for images without boxes that have one of several classes, and must list each "
            f"class once. The classes are {some(task.classes or task.findings, 20)}. "
            "Give their order with --set 'class_order=[A, B, C]'."
        )
    return task.model_copy(update={"order": settings.class_order})


def _extra_columns(rows: pd.DataFrame) -> pd.DataFrame:
    """The label tables' other columns, such as site or sex: each image's first value."""
    extras = rows[[name for name in rows if name.startswith(EXTRA)]]
    extras = extras.mask(extras == "").groupby(rows["image"]).first()
    names = [name.removeprefix(EXTRA) for name in extras]
    return extras.set_axis(names, axis=1)
