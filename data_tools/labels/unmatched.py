"""Labels that match no image: they are counted, and never leave an ill image or patient negative."""

import re
from collections.abc import Sequence

import pandas as pd

from data_tools.errors import UserError, some
from data_tools.labels.formats.ultralytics import ULTRALYTICS
from data_tools.labels.label_file import Context
from data_tools.labels.source import FINDINGS, Source, State

_STRAY_COUNT = 2
_STRAY_SHARE = 0.02  # of the images


def split_unmatched(
    rows: pd.DataFrame, sources: Sequence[Source], images: pd.DataFrame, context: Context
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows that have an image, and the others, each with a `name`."""
    matched = rows[rows["image"] >= 0]
    lost = rows[rows["image"] < 0]
    lost = lost[~lost["where"].isin(matched["where"])] if len(lost) else lost  # a mask may fit several files
    by_patient = (lost["patient"] + "/" + lost["slice"]).str.rstrip("/")
    lost = lost.assign(name=lost["name"].mask(lost["name"] == "", by_patient))
    in_use = set(matched["source"].unique())
    for number, source in enumerate(sources):
        if number in in_use or source.rows.empty and source.format == ULTRALYTICS.name:  # it gave only class names
            continue
        has_boxes = (source.rows["state"] == State.BOX).any()
        if source.found_in is None or has_boxes and not in_use:
            raise _no_match(source, lost["name"][lost["source"] == number].unique(), images)
        if not has_boxes:
            context.notes.add("label files passed over", [source.path], "it names none of the images")
            lost = lost[lost["source"] != number]
    context.notes.add("labels without an image", lost["name"].unique(), "no such image was read")
    return matched, lost


def _no_match(source: Source, names: Sequence[str], images: pd.DataFrame) -> UserError:
    return UserError(
        f"{source.path}: no label matches an image. Labels name {some(names, 3) or 'none'}; "
        f"the images are {some(images['image_id'], 3)}. Check IMAGES and --labels."
    )


def account_for_unmatched(
    lost: pd.DataFrame, matched: pd.DataFrame, images: pd.DataFrame, context: Context
) -> pd.DataFrame:
    """`images`, where the patient of a lost finding is ill or, if that could be one of several, `patient_unsure`.

    `lost` has been through `settle_classes`, and `images` through `settle_status`.
    """
    findings = lost[lost["state"].isin(FINDINGS)]
    if findings.empty:
        _refuse_many(lost, matched, images, context)
        return images.assign(patient_unsure=False)
    paths = findings["file"].map(lambda number: context.matcher.files[number] if number >= 0 else None)
    findings = findings.assign(path=paths.fillna(findings["name"]).astype(str))
    folders = images["file"].str.rpartition("/")[0]
    findings = findings.assign(owner=_owners(findings, images, folders, context.settings.group))
    _refuse_false_negatives(findings, matched, images, context)
    _refuse_many(lost, matched, images, context)

    ownerless = findings["path"][(findings["owner"] == "") & (findings["file"] >= 0)]
    nearby = folders.isin({path.rpartition("/")[0] for path in ownerless})
    return images.assign(
        patient_ill=images["patient_ill"] | images["group"].isin(set(findings["owner"]) - {""}),
        patient_unsure=nearby & images.get("incomplete", False),
    )


def _owners(findings: pd.DataFrame, images: pd.DataFrame, folders: pd.Series, pattern: str | None) -> list[str]:
    """The group that each row's image would have had; empty where nothing tells."""
    if pattern == "image":
        return findings["path"].where(findings["file"] >= 0, "").tolist()
    if pattern is not None:
        found = [re.search(pattern, path) for path in findings["path"]]
        return [
            match[1] if match and match[1] else name for match, name in zip(found, findings["patient"], strict=True)
        ]
    pairs = pd.DataFrame({"folder": folders, "group": images["group"]}).drop_duplicates()
    alone = dict(pairs.drop_duplicates("folder", keep=False).itertuples(index=False))
    return [name or alone.get(path.rpartition("/")[0], "") for name, path in findings[["patient", "path"]].to_numpy()]


def _refuse_false_negatives(
    findings: pd.DataFrame, matched: pd.DataFrame, images: pd.DataFrame, context: Context
) -> None:
    """A finding without an image may be that of an image which is negative only for want of a label."""
    settings = context.settings
    if settings.skip_unreadable or settings.keep_size:  # then the user has asked to leave files out
        findings = findings[findings["file"] < 0]
    # Where other slices of the patient were found by their numbers, this one is simply not there.
    numbered = set(matched["patient"][matched["state"].isin(FINDINGS) & (matched["slice"] != "")]) - {""}
    is_gap = (findings["file"] < 0) & (findings["slice"] != "") & findings["patient"].isin(numbered)
    findings = findings[~is_gap]
    assumed = images[images["assumed_negative"]]
    if settings.skip_unmatched or findings.empty or assumed.empty:
        return
    # A patient who is not here at all can be mistaken only for one whom no label mentions.
    strangers = (findings["patient"] != "") & ~findings["owner"].isin(images["group"])
    if (findings["patient"] != "").all():
        unmentioned = ~assumed["group"].isin(images["group"][matched["image"].unique()])
        assumed = assumed[assumed["group"].isin(findings["owner"]) | unmentioned & strangers.any()]
    if len(assumed):
        names = findings["name"].unique()
        raise UserError(
            f"{findings['where'].iloc[0]}: findings are labelled on {len(names):,} images that were not found "
            f"({some(names, 3)}), while {len(assumed):,} images would be called negative for having no label "
            f"({some(assumed['image_id'], 3)}). Correct the names or, if those images really are absent, add "
            "--set skip_unmatched=true."
        )


def _refuse_many(lost: pd.DataFrame, matched: pd.DataFrame, images: pd.DataFrame, context: Context) -> None:
    """Labels left over beside images left over are more likely misnamed than about other images."""
    lost = lost[(lost["file"] < 0) & (lost["state"] != State.SILENT)]
    names = lost["name"].unique()
    unmentioned = images["image_id"][~images.index.isin(matched["image"]) & ~images["assumed_negative"]]
    stray = max(_STRAY_COUNT, _STRAY_SHARE * len(images))
    if min(len(names), len(unmentioned)) > stray and not context.settings.skip_unmatched:
        raise UserError(
            f"{lost['where'].iloc[0]}: {len(names):,} labels match no image ({some(names, 3)}), and "
            f"{len(unmentioned):,} images have no label ({some(unmentioned, 3)}). Correct the names or, if they "
            "really are other images, add --set skip_unmatched=true."
        )
