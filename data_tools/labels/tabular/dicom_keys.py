"""Tables that name DICOM images by what their headers say, and not by their files."""

import re
from collections import defaultdict
from contextlib import suppress

import pandas as pd

from data_tools.catalogue.names import folder_of
from data_tools.errors import UserError, some
from data_tools.labels.label_file import Context
from data_tools.labels.matching import without_zeros
from data_tools.labels.tabular.columns import INSTANCE_NUMBER, Roles
from data_tools.pixels.frame import NotAnImage, Unreadable
from data_tools.pixels.read import read_headers
from data_tools.tables import simplify

_UID = re.compile(r"\d+(\.\d+){3,}")
_SAMPLE = 50  # rows


def file_names(table: pd.DataFrame, roles: Roles, origin: str, context: Context) -> pd.Series | None:
    """The file of each row, where it takes the headers to tell."""
    if "image" in roles:
        return _by_uid(table[roles["image"]], context)
    is_tag = simplify(roles.get("slice", "")) == INSTANCE_NUMBER
    numbers = context.settings.slice_numbers or ("instance" if is_tag else "file")
    if "slice" in roles and numbers == "instance":
        return _by_instance(table, roles, origin, context)
    return None


def _by_uid(names: pd.Series, context: Context) -> pd.Series | None:
    if not _UID.fullmatch(names.iloc[0]) or any(map(context.matcher.knows, names.unique())):
        return None
    from data_tools.labels.clinical.slices import Slices

    by_uid = Slices.of(context).by_uid
    return names.map(lambda name: by_uid[name][0].file if name in by_uid else name)


def _by_instance(table: pd.DataFrame, roles: Roles, origin: str, context: Context) -> pd.Series | None:
    """A row's patient is a folder, a PatientID or a study. A column of series' UIDs narrows that down."""
    from data_tools.labels.clinical.slices import Slices

    index: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)  # files by their UID, so that copies count once
    for one in (one for series in Slices.of(context).series for one in series.slices):
        header = one.header
        for owner in {*folder_of(one.file).split("/"), header.patient, header.study, header.series}:
            index[without_zeros(owner), str(header.instance)].setdefault(one.uid or one.file, one.file)
    if not index:  # pictures, which may have been named by that number
        return None
    owners = next((name for name in table if simplify(name) == "seriesinstanceuid"), roles["patient"])
    names = []
    for row, owner, number in zip(table.index, table[owners], table[roles["slice"]], strict=True):
        files = list(index.get((without_zeros(owner), without_zeros(number)), {}).values())
        if len(files) > 1:
            raise UserError(
                f"{origin}, row {row}: several images of {owner} have the InstanceNumber {number} ({some(files, 3)}). "
                "Add a SeriesInstanceUID or SOPInstanceUID column."
            )
        absent = f"{owner}/instance {number}" if number else ""  # a row without a number is about its patient
        names.append(files[0] if files else absent)
    return pd.Series(names, table.index)


def refuse_two_numberings(rows: pd.DataFrame, context: Context) -> None:
    """`rows` were matched by the number in a file's name, while viewers show the InstanceNumber."""
    if context.settings.slice_numbers:
        return
    sample = rows.iloc[:: max(1, len(rows) // _SAMPLE)]
    for where, number, file in sample[["where", "slice", "file"]].itertuples(index=False):
        name = context.matcher.files[file]
        with suppress(NotAnImage, Unreadable):  # the catalogue reports these
            header = read_headers(context.root / name)[0]
            if header.index is None and header.instance is not None and str(header.instance) != without_zeros(number):
                raise UserError(
                    f"{where}: slice {number} could be {name}, but that has the InstanceNumber {header.instance}. "
                    "Add --set slice_numbers=file if the table has the numbers in the files' names, or "
                    "--set slice_numbers=instance if it has their InstanceNumber."
                )
