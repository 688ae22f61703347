"""From a folder of images and its labels to the tables of a dataset."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from data_tools.catalogue.images import usable_images
from data_tools.catalogue.scan import scan
from data_tools.dataset.clusters import tie_groups, without_placeholders
from data_tools.dataset.copies import find_copies
from data_tools.dataset.earlier import Earlier
from data_tools.dataset.folder import DUPLICATES, IMAGE_COLUMNS, NOTES, SCAN_MEMO, SIGNATURES, Dataset
from data_tools.dataset.second_look import views_from_files
from data_tools.dataset.signatures import Signatures
from data_tools.dataset.splits import assign_splits, fixed_subset, supplied_splits
from data_tools.errors import UserError
from data_tools.labels.apply import Labels, apply_labels, read_all_labels
from data_tools.labels.inputs import Inputs
from data_tools.labels.status import patient_table
from data_tools.notes import Notes
from data_tools.settings import DataSettings
from data_tools.tables import write_table

PATIENTS_LEFT_OUT = "patients left out"


@dataclass(frozen=True)
class Built:
    dataset: Dataset
    duplicates: pd.DataFrame  # `image_id`, `other_id`, `kind`, `labels_conflict`
    notes: pd.DataFrame
    signatures: Signatures
    header_ids: pd.Series  # for each of the dataset's images its DICOM PatientID, or empty
    left_out: pd.DataFrame  # images that were read and labelled, but are not in the dataset

    def save(self, folder: Path, inputs: str) -> None:
        self.dataset.save(folder, inputs)
        write_table(folder / DUPLICATES, self.duplicates)
        write_table(folder / NOTES, self.notes)
        self.signatures.save(folder / SIGNATURES)


def build(inputs: Inputs, out: Path, settings: DataSettings, earlier: Earlier | None = None) -> Built:
    notes = Notes()
    # Labels come first: a mistake in them should not wait for every image to be decoded.
    labels = read_all_labels(inputs, settings, notes)
    scanned = scan(inputs.root, inputs.files, out / SCAN_MEMO)
    return tabulate(inputs, out, scanned, labels, settings, notes, earlier=earlier)


def tabulate(
    inputs: Inputs,
    out: Path,
    scanned: pd.DataFrame,
    labels: Labels,
    settings: DataSettings,
    notes: Notes,
    earlier: Earlier | None = None,
) -> Built:
    labelled = apply_labels(labels, inputs, usable_images(scanned, inputs.root, settings, notes), settings, notes)
    signatures = Signatures.of(labelled.images)
    found = labelled.images.drop(columns="sketch")
    found["study_uid"] = found["file"].map(
        scanned[["file", "study"]].drop_duplicates("file").set_index("file")["study"]
    )
    duplicates = find_copies(found, signatures, partial(views_from_files, inputs.root, found))
    header_ids = without_placeholders(found["patient"], found["group"])
    identities = [labelled.patients] if settings.group == "image" else [labelled.patients, header_ids]
    found["cluster"] = tie_groups(found, identities, duplicates)

    split = earlier.extend if earlier else assign_splits
    supplied = supplied_splits(found, labelled.splits, inputs.splits)
    if (supplied != "").any():
        notes.add("splits supplied", sorted(set(supplied) - {""}), "they came with the data, and were not drawn here")
    images = split(found, supplied, settings, notes)
    patients = patient_table(images, labelled.task)
    split_of = patients.set_index("group")["split"]
    if earlier:
        split_of = split_of.combine_first(earlier.splits[earlier.splits.index.isin(found["group"])])
    if settings.fixed_negatives:
        images = fixed_subset(images, settings.fixed_negatives, settings.split_seed, notes)
        patients = patients[patients["group"].isin(images["group"])].reset_index(drop=True)
    if images.empty:
        raise UserError("No image is left: fixed_negatives keeps negatives only beside images with a finding.")

    if settings.group != "image":
        gone = found["group"][~found["group"].isin(images["group"])].unique()
        notes.add(PATIENTS_LEFT_OUT, gone, "all of their images were left out")

    extras = labelled.extras.rename(columns=lambda name: f"table_{name}" if name in IMAGE_COLUMNS else name)
    dataset = Dataset(
        path=out,
        roots=[str(inputs.root.resolve())],
        task=labelled.task,
        settings=settings.model_dump(mode="json", exclude_unset=True),
        images=images[IMAGE_COLUMNS].join(extras).fillna(dict.fromkeys(extras, "")).reset_index(drop=True),
        boxes=_boxes_on(images, labelled.boxes),
        patients=patients,
        category_ids=labelled.category_ids,
        ignored=_boxes_on(images, labelled.ignored),
        left_out=split_of.drop(patients["group"]).to_dict(),
    )
    return Built(
        dataset=dataset.with_header_columns(),
        duplicates=duplicates,
        notes=notes.table(),
        signatures=signatures,
        left_out=found.drop(images.index)[["image_id", "group", "status", "label"]],
        header_ids=header_ids.loc[images.index].reset_index(drop=True),
    )


def _boxes_on(images: pd.DataFrame, boxes: pd.DataFrame) -> pd.DataFrame:
    """The boxes of these images, with an `image_id` in the place of `image`."""
    boxes = boxes[boxes["image"].isin(images.index)]
    ids = boxes["image"].map(images["image_id"]).rename("image_id")
    return pd.concat([ids, boxes.drop(columns="image")], axis=1).reset_index(drop=True)
