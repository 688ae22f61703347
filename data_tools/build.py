"""From a folder of images and its labels to the tables of a dataset."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from data_tools.dataset import IMAGE_COLUMNS, Dataset
from data_tools.duplicates import find_duplicates
from data_tools.errors import UserError, some
from data_tools.groups import assign_groups, require_groups, tie_groups
from data_tools.labels.attach import attach_to_files, attach_to_patients, drop_absent, patients_from_labels
from data_tools.labels.boxes import check_stated_sizes, clean_boxes
from data_tools.labels.classes import settle_classes
from data_tools.labels.masks import MASK_SUFFIX
from data_tools.labels.matching import Matcher
from data_tools.labels.read import read_class_folders, read_labels
from data_tools.labels.source import EXTRA, Source
from data_tools.labels.status import patient_table, settle_status
from data_tools.notes import Notes
from data_tools.pixels.read import EXTENSION, list_files, stamp
from data_tools.scan import scan, thumbnails
from data_tools.series import place
from data_tools.settings import DataSettings
from data_tools.splits import assign_splits, fixed_subset, splits_from_folders, splits_from_table
from data_tools.tables import CORNERS
from data_tools.task import Task

_NEVER_IMAGES = (".txt", ".xml", ".json", ".csv", ".tsv", ".yaml", ".yml", ".md")


@dataclass(frozen=True)
class Inputs:
    root: Path
    files: list[str]  # under root, without masks
    labels: list[Path]
    splits: Path | None

    @classmethod
    def find(
        cls, root: Path, labels: Sequence[Path], splits: Path | None, out: Path, settings: DataSettings
    ) -> "Inputs":
        if not root.is_dir():
            raise UserError(f"{root} is not a folder. IMAGES is the folder that holds the images.")
        labels = list(labels)
        for name in settings.label_files:
            places = [folder / name for folder in (root, root.resolve().parent, *(p.parent for p in labels))]
            if not any(path.name == name for path in labels):
                labels.append(next((path for path in places if path.exists()), places[0]))
        inner = settings.subfolder if settings.subfolder and (root / settings.subfolder).is_dir() else ""
        files = [f"{inner}/{file}".lstrip("/") for file in list_files(root / inner, skip=[out, *labels])]
        masks = {file for file in files if MASK_SUFFIX.search(file) and EXTENSION.search(file)}
        # An image may have "_mask" in its own name; a mask is named after another image.
        stems = {EXTENSION.sub("", file).rpartition("/")[2] for file in files if file not in masks} if masks else ()
        masks = {file for file in masks if MASK_SUFFIX.sub("", file).rpartition("/")[2] in stems}
        return cls(root, [file for file in files if file not in masks], labels or [root] * bool(masks), splits)

    def signature(self, settings: dict[str, Any]) -> str:
        """Changes when any input file or setting does."""
        paths = [f"{self.root}/{file}" for file in self.files] + [str(self.splits)]
        for label in self.labels:
            paths += [f"{label}/{file}" for file in list_files(label)] if label.is_dir() else [str(label)]
        return hashlib.sha256(repr((settings, self.files, list(map(stamp, paths)))).encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Built:
    dataset: Dataset
    duplicates: pd.DataFrame
    notes: pd.DataFrame


def build(inputs: Inputs, out: Path, settings: DataSettings) -> Built:
    notes = Notes()
    # Labels come first: a mistake in them should not wait for every image to be decoded.
    matcher = Matcher([file for file in inputs.files if not file.lower().endswith(_NEVER_IMAGES)])
    sources = [s for path in inputs.labels for s in read_labels(path, inputs.root, matcher, settings, notes)]
    scanned = scan(inputs.root, inputs.files, out / "cache" / "scan.npz")
    return tabulate(inputs, out, scanned, sources, matcher, settings, notes)


def tabulate(
    inputs: Inputs,
    out: Path,
    scanned: pd.DataFrame,
    sources: list[Source],
    matcher: Matcher,
    settings: DataSettings,
    notes: Notes,
) -> Built:
    images = _usable_images(scanned, inputs.root, settings, notes)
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
    images["cluster"] = tie_groups(images, by_labels, trust_header=settings.group != "image")
    duplicates = find_duplicates(images, thumbnails(images))
    extras = _extra_columns(rows)
    images = assign_splits(images, _supplied_splits(images, rows, inputs.splits), settings, notes)
    patients = patient_table(images, task.negative)
    if settings.fixed_negatives:
        images = fixed_subset(images, settings.fixed_negatives, settings.split_seed, notes)
        patients = patients[patients["group"].isin(images["group"])].reset_index(drop=True)
    if images.empty:
        raise UserError("No image is left: fixed_negatives keeps negatives only beside positives.")

    boxes = boxes.assign(image_id=boxes["image"].map(images["image_id"])).dropna()
    dataset = Dataset(
        out,
        [str(inputs.root.resolve())],
        task,
        settings.model_dump(mode="json", exclude_unset=True),
        images[IMAGE_COLUMNS].join(extras).fillna(dict.fromkeys(extras, "")).reset_index(drop=True),
        boxes[["image_id", "class", *CORNERS]].reset_index(drop=True),
        patients,
        {key: name for source in sources for key, name in source.category_ids.items()},
    )
    return Built(dataset, duplicates, notes.table())


def _usable_images(scanned: pd.DataFrame, root: Path, settings: DataSettings, notes: Notes) -> pd.DataFrame:
    failed = scanned[scanned["problem"] != ""]
    unreadable = failed[failed["is_image"].astype(bool)]
    if len(unreadable) and not settings.skip_unreadable:
        listing = "".join(f"\n  {root / row.file}: {row.problem}" for row in unreadable.itertuples())
        raise UserError(f"{len(unreadable):,} files cannot be read:{listing}\nFix them, or add --skip-unreadable.")
    for row in failed.itertuples():
        notes.add("unreadable files skipped" if row.is_image else "other files skipped", [row.file], row.problem)
    images = scanned[scanned["problem"] == ""]
    if settings.keep_size:
        odd = (images[["width", "height"]] != list(settings.keep_size)).any(axis=1)
        notes.add("images left out", images["file"][odd], "their size is not {}×{}".format(*settings.keep_size))
        images = images[~odd]
    if images.empty:
        raise UserError(f"{root}: no image to use. DICOM, NIfTI, PNG, TIFF, JPEG, BMP and PPM are read.")

    images = images.reset_index(drop=True)
    images["image_id"] = images["file"].mask(images["frame"] >= 0, images["file"] + "#" + images["frame"].astype(str))
    columns = (images[name].tolist() for name in ("file", "frame", "series", "position"))
    places = [
        place(file, None if frame < 0 else frame, series, None if position != position else position, settings.series)
        for file, frame, series, position in zip(*columns, strict=True)
    ]
    images["series"], images["position"] = zip(*places, strict=True)
    if settings.series and (loose := images["series"] == "").any():
        raise UserError(
            f"series='{settings.series}' finds no series and slice number in {some(images['image_id'][loose], 3)}."
        )
    return images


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
    return extras.set_axis([f"table_{name}" if name in IMAGE_COLUMNS else name for name in names], axis=1)


def _supplied_splits(images: pd.DataFrame, rows: pd.DataFrame, table: Path | None) -> pd.Series:
    if table is not None:
        return splits_from_table(table, images["group"])
    stated = rows[rows["split"] != ""]
    if stated.empty:
        return splits_from_folders(images["file"])
    # An image that is listed on two sides goes to the higher.
    stated = stated.sort_values("split", key=lambda names: names.map({"train": 0, "val": 1, "test": 2}))
    return stated.groupby("image")["split"].last().reindex(images.index).fillna("")
