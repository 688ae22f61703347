"""From a folder of images and its labels to the tables of a dataset."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from data_tools.catalogue.images import usable_images
from data_tools.catalogue.scan import scan, sketches
from data_tools.dataset.clusters import tie_groups
from data_tools.dataset.copies import find_duplicates
from data_tools.dataset.folder import IMAGE_COLUMNS, Dataset
from data_tools.dataset.splits import assign_splits, fixed_subset, supplied_splits
from data_tools.errors import UserError
from data_tools.labels.apply import Labels, apply_labels, read_all_labels
from data_tools.labels.inputs import Inputs
from data_tools.labels.status import patient_table
from data_tools.notes import Notes
from data_tools.settings import DataSettings


@dataclass(frozen=True)
class Built:
    dataset: Dataset
    duplicates: pd.DataFrame
    notes: pd.DataFrame


def build(inputs: Inputs, out: Path, settings: DataSettings) -> Built:
    notes = Notes()
    # Labels come first: a mistake in them should not wait for every image to be decoded.
    labels = read_all_labels(inputs, settings, notes)
    scanned = scan(inputs.root, inputs.files, out / "cache" / "scan.npz")
    return tabulate(inputs, out, scanned, labels, settings, notes)


def tabulate(
    inputs: Inputs, out: Path, scanned: pd.DataFrame, labels: Labels, settings: DataSettings, notes: Notes
) -> Built:
    labelled = apply_labels(labels, inputs, usable_images(scanned, inputs.root, settings, notes), settings, notes)
    images = labelled.images
    images["cluster"] = tie_groups(images, labelled.patients, trust_header=settings.group != "image")
    duplicates = find_duplicates(images, sketches(images))
    images = assign_splits(images, supplied_splits(images, labelled.splits, inputs.splits), settings, notes)
    patients = patient_table(images, labelled.task.negative)
    if settings.fixed_negatives:
        images = fixed_subset(images, settings.fixed_negatives, settings.split_seed, notes)
        patients = patients[patients["group"].isin(images["group"])].reset_index(drop=True)
    if images.empty:
        raise UserError("No image is left: fixed_negatives keeps negatives only beside positives.")

    def on_images(boxes: pd.DataFrame) -> pd.DataFrame:
        boxes = boxes[boxes["image"].isin(images.index)]
        ids = boxes["image"].map(images["image_id"]).rename("image_id")
        return pd.concat([ids, boxes.drop(columns="image")], axis=1).reset_index(drop=True)

    extras = labelled.extras.rename(columns=lambda name: f"table_{name}" if name in IMAGE_COLUMNS else name)
    dataset = Dataset(
        path=out,
        roots=[str(inputs.root.resolve())],
        task=labelled.task,
        settings=settings.model_dump(mode="json", exclude_unset=True),
        images=images[IMAGE_COLUMNS].join(extras).fillna(dict.fromkeys(extras, "")).reset_index(drop=True),
        boxes=on_images(labelled.boxes),
        patients=patients,
        category_ids=labelled.category_ids,
        ignored=on_images(labelled.ignored),
    )
    return Built(dataset, duplicates, notes.table())
