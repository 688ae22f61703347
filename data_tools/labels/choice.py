"""Which of the labels that were found count, and when the user must say."""

import pandas as pd

from data_tools.console import say
from data_tools.errors import UserError, some
from data_tools.labels.folders import (
    FOLDERS,
    are_only_numbered,
    are_plainly_classes,
    class_folders,
    read_class_folders,
    refuse_patients_as_classes,
)
from data_tools.labels.gather import Gathered
from data_tools.labels.inputs import Inputs
from data_tools.labels.masks.read import MASKS
from data_tools.labels.read import unrecognised
from data_tools.labels.source import DRAWN, EXTRA, Source, State
from data_tools.labels.tabular.states import is_flag_column
from data_tools.settings import DataSettings


def refuse_two_readings(rows: pd.DataFrame, sources: list[Source], images: pd.DataFrame) -> None:
    """Two files of a folder that both give an image its boxes, or both its class, may be two versions."""
    found = [number for number, source in enumerate(sources) if source.found_in]
    if len(found) < 2:
        return
    rows = rows[rows["source"].isin(found) & ~rows["shared"] & (rows["reader"] == "")]
    drawn = rows["state"].isin(DRAWN)
    classified = (rows["state"] == State.POSITIVE) & (rows["class"] != "") & ~rows["source"].isin(rows["source"][drawn])
    for what, selected in [("boxes", drawn), ("a class", classified)]:
        pairs = rows[selected][["image", "source"]].drop_duplicates()
        pairs["folder"] = [str(sources[number].found_in) for number in pairs["source"]]
        twice = pairs[pairs.duplicated(["image", "folder"], keep=False)]
        if twice.empty:
            continue
        image = twice["image"].iloc[0]
        one, other, *_ = (sources[number] for number in twice["source"][twice["image"] == image])
        by_format = "" if one.format == other.format else f", or with --set label_format={one.format}"
        raise UserError(
            f"{images['image_id'][image]} is given {what} both by {one.path} ({one.format}) and by {other.path} "
            f"({other.format}). Choose one with --labels{by_format}. To use both, give each with --labels."
        )


def wanted_class_folders(
    rows: pd.DataFrame, gathered: Gathered, inputs: Inputs, images: pd.DataFrame, settings: DataSettings
) -> Source | None:
    """Folders are the labels where there are no others, and join labels that the user did not name."""
    is_labelled = (rows["state"] != State.SILENT).any()
    is_chosen = settings.label_format == FOLDERS
    may_join = settings.label_format in (None, MASKS) and (
        inputs.searched or any(source.format == MASKS for source in gathered.sources)
    )
    if is_labelled and not may_join and not is_chosen:
        return None
    files = images["file"].unique().tolist()
    classes = class_folders(files)
    is_plain = are_plainly_classes(classes)
    if is_labelled:
        has_names = (rows["class"] != "").any()
        return read_class_folders(inputs.root, files, with_names=not has_names) if is_plain or is_chosen else None

    # Beside a table or named labels that gave no class, folders may well be patients or batches.
    is_doubtful = (gathered.sources or not inputs.searched) and (
        are_only_numbered(classes) or rows["patient"].isin(set(classes) - {""}).any()
    )
    if len(set(classes) - {""}) < 2 or is_doubtful and not is_plain and not is_chosen:
        raise _no_labels(rows, gathered, inputs)
    folders = read_class_folders(inputs.root, files)
    if not is_plain and not is_chosen:
        refuse_patients_as_classes(folders, images.drop_duplicates("file").set_index("file")["group"])
    return folders


def _no_labels(rows: pd.DataFrame, gathered: Gathered, inputs: Inputs) -> UserError:
    if len(rows):
        extras = {name.removeprefix(EXTRA): rows[name].dropna() for name in rows if name.startswith(EXTRA)}
        flags = [name for name, cells in extras.items() if is_flag_column(cells)]
        advice = f", or --set 'class_columns=[{', '.join(flags)}]' if each of these is one" if flags else ""
        return UserError(
            f"{gathered.sources[rows['source'].iloc[0]].path}: no column holds a box or a class, or no task is "
            f"completed. Name a column with --set columns.class=NAME{advice}. If the images' folders are the "
            "classes, add --set label_format=folders."
        )
    if not inputs.searched and gathered.passed_over:
        return unrecognised(gathered.passed_over[0])
    others = [*(source.path for source in gathered.sources), *(file.path for file in gathered.passed_over)]
    seen = f" These match no image, or are in no format that is read: {some(others, 3)}." if others else ""
    return UserError(
        f"{inputs.root}: found no labels.{seen} Give --labels (a table, a labelling tool's export or masks), "
        "or put the images in one folder for each class."
    )


def announce(rows: pd.DataFrame, sources: list[Source], inputs: Inputs, settings: DataSettings) -> None:
    """Say what is used that the user did not name."""
    for number, part in rows.groupby("source"):
        source = sources[number]
        if source.path in inputs.labels and not inputs.searched and source.found_in is None:
            continue
        what = "labels"
        if (part["state"] == State.SILENT).all():
            what = "splits" if (part["split"] != "").all() else "other columns"
        codes = {name for names in part["class"].unique() for name in names.split("|")} - {""}
        classes = sorted({settings.class_names.get(code, code) for code in codes})
        named = f", with the classes {some(classes)}" if classes else ""
        say(f"Found {what} for {part['image'].nunique():,} images in {source.path} ({source.format}){named}.")
