"""Classes from the folders that the images lie in."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from data_tools.errors import UserError, some
from data_tools.labels.health import healthy_among
from data_tools.labels.source import Source, State, make_rows
from data_tools.labels.splits import SPLIT_WORDS

FOLDERS = "folders"  # as the setting `label_format` spells it


def class_folders(files: Sequence[str]) -> list[str]:
    """Each file's class: the first folder below its split's folder or, without one there, the first of all.

    Folders that hold every file do not count. The class is empty for a file in no folder.
    """
    paths = [file.rpartition("/")[0] for file in files]
    parts = {path: path.split("/") for path in set(paths)}
    common = len(os.path.commonprefix(list(parts.values())))
    classes = {path: _class_of(folders[common:]) for path, folders in parts.items()}
    return [classes[path] for path in paths]


def _class_of(folders: list[str]) -> str:
    folders = [name for name in folders if name.lower() != "images"]
    below = max((number + 1 for number, name in enumerate(folders) if name.lower() in SPLIT_WORDS), default=0)
    return next((name for name in folders[below:] + folders if name.lower() not in SPLIT_WORDS), "")


def read_class_folders(root: Path, files: Sequence[str], with_names: bool = True) -> Source:
    """Without names, the folders say only which images have a finding."""
    rows = pd.DataFrame({"name": files, "class": class_folders(files)}, dtype=str)
    rows = rows[rows["class"] != ""]
    rows["where"] = f"the folder of {root}/" + rows["name"]
    rows["state"] = State.POSITIVE.value
    if not with_names:
        rows.loc[rows["class"].isin(healthy_among(rows["class"].unique())), "state"] = State.NEGATIVE.value
        rows["class"] = ""
    return Source(root, FOLDERS, make_rows(rows))


def are_plainly_classes(classes: Sequence[str]) -> bool:
    """A folder named for health is the sign that folders are classes, and not patients or batches."""
    names = set(classes) - {""}
    return len(names) > 1 and bool(healthy_among(names))


def are_only_numbered(classes: Sequence[str]) -> bool:
    return len({re.sub(r"\d+", "", name) for name in set(classes) - {""}}) == 1


def refuse_patients_as_classes(source: Source, groups: pd.Series) -> None:
    """`groups` gives the patient of each file."""
    pairs = pd.DataFrame({"class": source.rows["class"], "group": source.rows["name"].map(groups)}).drop_duplicates()
    if len(pairs) > 2 and pairs["class"].is_unique and (pairs["group"] != "").all() and len(pairs) < len(source.rows):
        raise UserError(
            f"{source.path}: found no labels, and the folders ({some(pairs['class'], 3)}) each hold one patient, "
            "so they are no classes. Give --labels."
        )
