"""From label files to each image's patient, status and boxes."""

from dataclasses import dataclass

import pandas as pd

from data_tools.catalogue.patients import assign_groups, require_groups
from data_tools.errors import UserError, some
from data_tools.labels.attach import attach_to_files, attach_to_patients, drop_absent, patients_from_labels
from data_tools.labels.boxes import check_stated_sizes, clean_boxes
from data_tools.labels.classes import settle_classes
from data_tools.labels.inputs import Inputs
from data_tools.labels.matching import Matcher
from data_tools.labels.read import read_class_folders, read_labels
from data_tools.labels.source import EXTRA, Source
from data_tools.labels.splits import SPLITS
from data_tools.labels.status import settle_status
from data_tools.notes import Notes
from data_tools.settings import DataSettings
from data_tools.task import Task

_NEVER_IMAGES = (".txt", ".xml", ".json", ".csv", ".tsv", ".yaml", ".yml", ".md")


@dataclass(frozen=True)
class Labels:
    """The label files as read, before any image is decoded."""

    sources: list[Source]
    matcher: Matcher


@dataclass(frozen=True)
class Labelled:
    """Series and tables share the index of `images`."""

    images: pd.DataFrame  # the catalogue's, with `group`, `status`, `label`, `patient_ill` and `patient_label`
    boxes: pd.DataFrame  # `image` (an index of `images`), `class` and the corners
    ignored: pd.DataFrame  # the same and `crowd`, for regions that are neither findings nor background
    task: Task
    extras: pd.DataFrame  # the label tables' other columns
    patients: pd.Series  # as the labels name them, or empty
    splits: pd.Series  # as the labels state them, or empty
    category_ids: dict[str, str]


def read_all_labels(inputs: Inputs, settings: DataSettings, notes: Notes) -> Labels:
    matcher = Matcher([file for file in inputs.files if not file.lower().endswith(_NEVER_IMAGES)])
    sources = [s for path in inputs.labels for s in read_labels(path, inputs.root, matcher, settings, notes)]
    return Labels(sources, matcher)


def apply_labels(
    labels: Labels, inputs: Inputs, images: pd.DataFrame, settings: DataSettings, notes: Notes
) -> Labelled:
    sources, matcher = labels.sources, labels.matcher
    if all((source.rows["state"] == "unknown").all() for source in sources):  # none, or only patients and sites
        sources = [*sources, read_class_folders(inputs.root, images["file"].unique().tolist(), sources)]
    parts = [attach_to_files(source, images, matcher).assign(source=str(source.path)) for source in sources]
    rows = pd.concat(parts, ignore_index=True)

    by_labels = patients_from_labels(rows, images)
    images["group"] = assign_groups(images, by_labels, settings.group)
    rows = drop_absent(attach_to_patients(rows, [by_labels, images["group"], images["patient"]]), images, notes)
    check_stated_sizes(rows, images)
    rows, task = settle_classes(rows, settings, notes)
    boxes = clean_boxes(rows, images, settings.merge_iou, notes)
    images = settle_status(images, rows, boxes, any(s.absent_is_negative for s in sources), settings, notes)
    images.loc[images["status"] == "negative", "label"] = task.negative
    task = _complete(task, images, len(boxes) > 0, settings)

    images["group"] = require_groups(images)
    return Labelled(
        images=images,
        boxes=boxes,
        ignored=boxes[:0].assign(crowd=0),
        task=task,
        extras=_extra_columns(rows),
        patients=by_labels,
        splits=_stated_splits(rows, images),
        category_ids={key: name for source in sources for key, name in source.category_ids.items()},
    )


def _stated_splits(rows: pd.DataFrame, images: pd.DataFrame) -> pd.Series:
    """An image that is listed on two sides goes to the higher."""
    stated = rows[rows["split"] != ""].sort_values("split", key=lambda names: names.map(SPLITS.index))
    return stated.groupby("image")["split"].last().reindex(images.index).fillna("")


def _complete(task: Task, images: pd.DataFrame, has_boxes: bool, settings: DataSettings) -> Task:
    """The task with what only the finished labels tell."""
    exclusive = not images["label"].str.contains("|", regex=False).any()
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
