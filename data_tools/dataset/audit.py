"""The counts and checks of a dataset's audit."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field

import pandas as pd

from data_tools.dataset.build import Built
from data_tools.dataset.draw import block_size
from data_tools.dataset.folder import DUPLICATES, NOTES, Dataset
from data_tools.dataset.shortcuts import find_shortcuts
from data_tools.dataset.splits import LEAKS, split_problems
from data_tools.dataset.unlocated import with_patient_labels
from data_tools.errors import UserError, some
from data_tools.labels.splits import SPLITS
from data_tools.settings import DataSettings
from data_tools.status import Status, has_finding, is_known, is_negative
from data_tools.task import STATED

INCOMPLETE_PATIENTS = "incomplete patients"  # such a note is about a patient, of whose images it names one
_FEW_PATIENTS = 10  # on either side of the test split. With fewer, `compare` gives no verdict
_LARGE_CLUSTER = 10  # groups. Seldom is one person enrolled so often


@dataclass(frozen=True)
class Check:
    passed: bool
    text: str
    images: list[str] = field(default_factory=list)  # the `image_id` of those to look at


def split_counts(dataset: Dataset) -> pd.DataFrame:
    """Patients, those of them `with a finding`, images, the images of each status, and boxes."""
    images = dataset.images
    patients = dataset.patients
    columns = {
        "patients": patients["split"],
        "with a finding": patients["split"][has_finding(patients["status"])],
        "images": images["split"],
        **{status.value: images["split"][images["status"] == status] for status in Status},
        "boxes": images["split"].iloc[dataset.box_rows],
    }
    table = pd.DataFrame(
        {name: splits.value_counts().reindex(SPLITS, fill_value=0) for name, splits in columns.items()}
    )
    table.loc["all"] = table.sum()
    return table.rename_axis("split").reset_index()


def class_counts(dataset: Dataset) -> pd.DataFrame:
    """Patients count by their own label, as in `split_counts`, also where no image is known to show it."""
    boxes = dataset.boxes.assign(split=dataset.images["split"].to_numpy()[dataset.box_rows])
    columns = {
        "patients": _by_class(_with_stated_classes(dataset.patients)),
        "images": _by_class(dataset.images),
        "boxes": boxes.groupby(["class", "split"]).size(),
    }
    table = pd.DataFrame(columns).fillna(0).astype(int).rename_axis(["class", "split"]).reset_index()
    return table.assign(rank=table["split"].map(SPLITS.index)).sort_values(["class", "rank"]).drop(columns="rank")


def _with_stated_classes(patients: pd.DataFrame) -> pd.DataFrame:
    if STATED not in patients:
        return patients
    labels = (patients["label"] + "|" + patients[STATED]).str.split("|")
    return patients.assign(label=["|".join(sorted(set(names) - {""})) for names in labels])


def _by_class(table: pd.DataFrame) -> pd.Series:
    counts = table[table["label"] != ""].groupby(["label", "split"]).size().reset_index(name="count")
    counts["class"] = [label.split("|") for label in counts["label"]]
    return counts.explode("class").groupby(["class", "split"])["count"].sum()


def note_counts(notes: pd.DataFrame) -> pd.DataFrame:
    rows = [
        (what, len(part), reason, some(_named(part), 3))
        for (what, reason), part in notes.groupby(["what", "reason"], sort=False)
    ]
    return pd.DataFrame(rows, columns=["what", "count", "why", "which"])


def _named(notes: pd.DataFrame) -> list[str]:
    """Each item, with its image. Reports are sent to others, so absolute paths lose the folder that they share."""
    items = notes["item"].tolist()
    shared = os.path.commonprefix([item for item in items if os.path.isabs(item)])  # noqa: PTH117 (quicker)
    folder = shared[: shared.rfind(os.sep) + 1]
    names = [item.removeprefix(folder) for item in items]
    if "image_id" not in notes or notes["what"].iloc[0] == INCOMPLETE_PATIENTS:
        return names
    return [f"{name} ({image})" if image else name for name, image in zip(names, notes["image_id"], strict=True)]


def checks(built: Built) -> list[Check]:
    dataset = built.dataset
    return [
        *_tables(built),
        *_splits(dataset),
        *_classes(dataset),
        *_copies(built),
        *_shortcuts(dataset),
        *_prevalence(dataset),
    ]


def training_problems(dataset: Dataset) -> list[str]:
    """What `train` would refuse. Without a share for validation, it is left to `--folds`."""
    needed = ["train", "val"] if "val" in _asked_for(dataset) else ["train"]
    return _label_problems(dataset) or split_problems(with_patient_labels(dataset), needed)


def refuse_one_cluster(built: Built) -> None:
    """Stops where there are patients enough for every split, and ties between them leave one empty."""
    dataset = built.dataset
    members = _largest_cluster(dataset)
    tied = members["group"].nunique()
    empty = [split for split in _asked_for(dataset) if not len(dataset.rows(split))]
    if not empty or tied < block_size(_fractions(dataset)) or tied <= len(dataset.patients) / 2:
        return
    pairs = built.duplicates[built.duplicates["image_id"].isin(members["image_id"])]
    if len(pairs):
        examples = some(pairs["other_id"] + " of " + pairs["image_id"], 3)
        cause = f"copies tie them together ({examples}). Remove any image that is not the patient's own"
    else:
        cause = "patient IDs in the labels or the DICOM headers tie them together. Correct the IDs, or --group"
    raise UserError(
        f"{tied:,} of the {len(dataset.patients):,} patients must share a split, which leaves none for "
        f"{' or '.join(empty)}: {cause}."
    )


def _fractions(dataset: Dataset) -> list[float]:
    return list(dataset.settings.get("fractions", DataSettings.model_fields["fractions"].default))


def _asked_for(dataset: Dataset) -> list[str]:
    present = set(dataset.patients["split"])
    return [split for split, share in zip(SPLITS, _fractions(dataset), strict=True) if share or split in present]


def _largest_cluster(dataset: Dataset) -> pd.DataFrame:
    return dataset.images[dataset.images["cluster"] == dataset.patients["cluster"].value_counts().idxmax()]


def _tables(built: Built) -> Iterator[Check]:
    dataset = built.dataset
    for name, passed in dataset.checks().items():
        if "patient" in name and dataset.settings.get("group") == "image":
            name += ", if every file is another patient's, as --group image says"
        yield Check(passed, f"{name.capitalize()}.")
    ids = built.header_ids[built.header_ids != ""]
    divided = ids[dataset.images["split"][ids.index].groupby(ids).transform("nunique") > 1]
    if len(divided):
        text = (
            f"By their DICOM headers, {divided.nunique():,} patients are in two splits ({some(divided.unique(), 3)}). "
            "Unless these IDs are wrong, leave out --group image."
        )
        yield Check(False, text, dataset.images["image_id"][divided.index].tolist())


def _label_problems(dataset: Dataset) -> list[str]:
    status = dataset.images["status"]
    if not has_finding(dataset.patients["status"]).any():
        return ["No image is known to show a finding, and no patient to have one. Check --labels."]
    if dataset.task.has_any and not dataset.task.has_boxes and not is_negative(status).any():
        return ["No image is known to be negative. See --unlabelled and --negative."]
    return []


def _splits(dataset: Dataset) -> Iterator[Check]:
    images = dataset.images
    asked = _asked_for(dataset)
    filled = [split for split in asked if len(dataset.rows(split))]
    problems = _label_problems(dataset) + split_problems(with_patient_labels(dataset), filled)
    if empty := [split for split in asked if split not in filled]:
        clusters = dataset.patients["cluster"].nunique()
        problems.insert(0, f"No image is in {' or '.join(empty)}. Patients who can be told apart: {clusters:,}.")
    if dataset.task.has_any and not _label_problems(dataset):
        problems += _without_negatives(images, filled)
    yield from (Check(False, problem) for problem in problems)
    if problems or "test" not in filled:
        return
    yield Check(True, "Every split has what it needs to be trained on or scored.")
    if dataset.settings.get("endpoint") or dataset.settings.get("level"):
        return  # detect/report/audit.py counts the test patients for that question
    has_positive_images = has_finding(images["status"]).any()
    test = (images if has_positive_images else with_patient_labels(dataset)).query("split == 'test'")
    ill = test["cluster"][has_finding(test["status"])].nunique()
    well = test["cluster"][is_negative(test["status"])].nunique()
    if dataset.task.has_any and min(ill, well) < _FEW_PATIENTS:
        shown = "an image of a finding" if has_positive_images else "a finding"
        text = f"Test patients: {ill:,} with {shown}, {well:,} with a negative image."
        yield Check(False, f"{text} Comparing two models takes {_FEW_PATIENTS} of each.")


def _without_negatives(images: pd.DataFrame, splits: list[str]) -> list[str]:
    having = set(images["split"][is_negative(images["status"])].unique())
    if not having:
        return ["No image is known to be negative, so boxes can be scored but classification cannot."]
    effects = {"val": "thresholds cannot be fitted to a specificity", "test": "AUROC and specificity cannot be scored"}
    lacking = [split for split in effects if split in splits and split not in having]
    return [f"No negative image is in {split}, so {effects[split]}." for split in lacking]


def _classes(dataset: Dataset) -> Iterator[Check]:
    shown = _by_class(dataset.images if dataset.task.has_boxes else with_patient_labels(dataset)).reset_index()
    case = "image" if has_finding(dataset.images["status"]).any() else "patient"
    effects = {"train": "learn", "val": "choose a threshold for", "test": "score"}
    for split, part in shown[shown["class"].isin(dataset.task.findings)].groupby("split"):
        present = set(part["class"])
        if lacking := [name for name in dataset.task.findings if name not in present]:
            yield Check(False, f"No {case} in {split} is known to show {some(lacking)}: nothing to {effects[split]}.")
    if names := dataset.task.patient_classes:
        yield Check(True, f"Classes of patients, and of no image: {some(names, 20)}.")
    having = dataset.task.patient_class_truth(dataset.patients).groupby(dataset.patients["split"]).sum()
    for split, counts in having.iterrows():
        if lacking := counts.index[counts == 0].tolist():
            yield Check(False, f"No patient in {split} has {some(lacking)}: nothing to {effects[split]}.")


def _copies(built: Built) -> Iterator[Check]:
    pairs = built.duplicates
    dataset = built.dataset
    split_of = dataset.images.set_index("image_id")["split"]
    sides = pd.DataFrame({side: pairs[side].map(split_of) for side in ("image_id", "other_id")}).dropna()
    apart = sides.index[sides["image_id"] != sides["other_id"]]
    if pairs.empty:
        yield Check(True, "No two patients share an image, be it identical, re-saved, resized or mirrored.")
    else:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in pairs["kind"].value_counts(sort=False).items())
        text = f"{len(apart) or 'None'} of the pairs of copies ({kinds}) is in two splits. {DUPLICATES} lists them."
        yield Check(apart.empty, text, _members(pairs.loc[apart]))
    if len(conflicts := pairs[pairs["labels_conflict"]]):
        yield Check(False, f"Pairs of copies whose labels conflict: {len(conflicts):,}.", _members(conflicts))
    if leaks := (built.notes["what"] == LEAKS).sum():
        yield Check(False, f"Images left out because their patient or a copy is in two splits: {leaks:,}. See {NOTES}.")
    members = _largest_cluster(dataset)
    if (tied := members["group"].nunique()) >= _LARGE_CLUSTER:
        text = f"Copies or patient IDs tie {tied:,} patients together ({some(members['group'].unique(), 3)})."
        yield Check(False, f"{text} They count as one.", members.drop_duplicates("group")["image_id"].tolist())


def _members(pairs: pd.DataFrame) -> list[str]:
    return list(dict.fromkeys(pairs[["image_id", "other_id"]].to_numpy().ravel()))


def _shortcuts(dataset: Dataset) -> Iterator[Check]:
    shortcuts = find_shortcuts(dataset)
    for found in shortcuts.found:
        shares = [f"{counts[1]:,} of {counts.sum():,}" for counts in (found.with_value, found.without_value)]
        text = (
            f"Shortcut: {found.clue} alone tells {found.label}, with an AUROC of {found.auroc:.2f} on held-out "
            f"patients. Patients who have it: {shares[0]} with {found.value}, and {shares[1]} others. A model can "
            "learn this in place of the finding, and the test split will not show it. Take every label from the same "
            "sources, or test on data from elsewhere."
        )
        yield Check(False, text, found.images)
    if clean := [clue for clue in shortcuts.clues if all(clue != found.clue for found in shortcuts.found)]:
        yield Check(True, f"No shortcut to the label was found in: {', '.join(clean)}.")


def _prevalence(dataset: Dataset) -> Iterator[Check]:
    status = dataset.images["status"]
    known = is_known(status).sum()
    if 0 < known < len(status):
        ill = has_finding(status).sum()
        yield Check(
            True,
            f"{len(status) - known:,} unknown images count only towards their patients. Of the other images "
            f"{ill / known:.1%} show a finding; it would be {ill / len(status):.1%} were the unknown ones negative.",
            dataset.images["image_id"][~is_known(status)].tolist(),
        )
    if dataset.settings.get("fixed_negatives"):
        text = "Prevalence is artificial: each split is a fixed subset. PPV, NPV and accuracy do not carry over."
        yield Check(False, text)
