"""Who and what is in each split: a paper's first table."""

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.dataset.traits import BESIDE_TABLE, OLDEST
from data_tools.status import has_finding, is_boxed
from data_tools.tables import BLANKS
from detect.evaluation.subgroups import column_named, leading_number, measurements, natural_order
from detect.report.flow import Flow, Part
from detect.report.page import INDENT, NOT_STATED, Table

_OF_PATIENTS = {"sex": "Sex", "age": f"Age in years ({OLDEST} if older)"}
_OF_IMAGES = {
    "site": "Site",
    "manufacturer": "Manufacturer",
    "scanner": "Scanner",
    "view": "View",
    "slice_thickness": "Slice thickness in mm",
}
_MOST_VALUES = 12  # the rarer ones are added up
_MOST_CLASSES = 30

Row = list[str]


def cohort_table(flow: Flow, dataset: Dataset, subgroups: Sequence[str], by_image: bool) -> Table:
    """`subgroups` are further columns to describe. `by_image` says that patients are not known."""
    parts = [*flow.parts, flow.whole] if len(flow.parts) > 1 else flow.parts
    rows = [] if by_image else list(_counts(parts, "patient", dataset))
    rows += _counts(parts, "image", dataset)
    if dataset.task.has_boxes:
        rows.append(["Images with boxes", *(f"{is_boxed(part.images['status']).sum():,}" for part in parts)])
        rows.append(
            ["Boxes", *(f"{dataset.boxes['image_id'].isin(part.images['image_id']).sum():,}" for part in parts)]
        )
    titles = {}
    for name, title in (_OF_PATIENTS | _OF_IMAGES).items():
        if found := column_named(name, dataset.images.columns):
            from_headers = found in (dataset.header_columns or ())
            titles[found] = title if from_headers else found  # a table's units are not known
        if BESIDE_TABLE + name in dataset.images:
            titles[BESIDE_TABLE + name] = f"{title} (DICOM)"
    for name in subgroups:
        found = column_named(name, dataset.images.columns) or name
        titles.setdefault(found, found)
    of_patients = {column_named(prefix + name, titles) for name in _OF_PATIENTS for prefix in ("", BESIDE_TABLE)}
    for name, title in titles.items():
        rows += _trait(parts, name, title, "patient" if name in of_patients and not by_image else "image")
    return Table(["Characteristic", *(part.title for part in parts)], rows)


def _share(count: int, total: int) -> str:
    return f"{count:,} ({count / total:.1%})" if total else "0"


def _counts(parts: list[Part], level: str, dataset: Dataset) -> Iterator[Row]:
    tables = [part.images if level == "image" else part.patients for part in parts]
    yield [f"{level.capitalize()}s", *(f"{len(table):,}" for table in tables)]
    by_part = [part.by_status(level, dataset.task.has_any) for part in parts]
    if 1 < len(dataset.task.findings) <= _MOST_CLASSES:
        for counts, table in zip(by_part, tables, strict=True):
            labels = table["label"][has_finding(table["status"])].value_counts()
            for name in dataset.task.order or dataset.task.findings:
                counts[f"with {name}"] = sum(count for label, count in labels.items() if name in label.split("|"))
    for name in by_part[0]:
        if any(counts[name] for counts in by_part):
            cells = [_share(counts[name], len(table)) for counts, table in zip(by_part, tables, strict=True)]
            yield [INDENT + name, *cells]


def _values(part: Part, name: str, level: str) -> pd.Series:
    """NaN where not stated. A patient has the first value that any of their images states."""
    values = part.images[name].astype(str)
    values = values.mask(values.isin([value for value in values.unique() if value.lower() in BLANKS]))
    return values.groupby(part.images["group"]).first() if level == "patient" else values


def _trait(parts: list[Part], name: str, title: str, level: str) -> Iterator[Row]:
    by_part = [_values(part, name, level) for part in parts]
    commonest = by_part[-1].value_counts().index  # the last part holds all
    if measurements(pd.Series(commonest, dtype=str)) is not None:
        yield [f"{title}, median (IQR) of {level}s", *(_median(values.astype(float)) for values in by_part)]
    else:
        yield [f"{title}, {level}s", *[""] * len(parts)]
        shown = list(commonest[:_MOST_VALUES])
        if all(math.isfinite(leading_number(value)) for value in shown):  # grades, such as BI-RADS
            shown.sort(key=natural_order)
        for value in shown:
            yield [INDENT + value, *(_share((values == value).sum(), len(values)) for values in by_part)]
        if len(rare := commonest[_MOST_VALUES:]):
            yield [f"{INDENT}others", *(_share(values.isin(rare).sum(), len(values)) for values in by_part)]
    if by_part[-1].isna().any():
        yield [INDENT + NOT_STATED, *(_share(values.isna().sum(), len(values)) for values in by_part)]


def _median(numbers: pd.Series) -> str:
    if numbers.isna().all():
        return "–"
    return "{:.4g} ({:.4g}–{:.4g})".format(*numbers.quantile([0.5, 0.25, 0.75]))
