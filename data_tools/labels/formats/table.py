"""Tables of boxes, of image labels, of patient labels, or only of further columns. Each sheet of a workbook is one.

Boxes are in pixels, or shares of the image's size. Points, millimetres and run-length masks are refused.
"""

import re
from dataclasses import replace

import pandas as pd

from data_tools.errors import UserError
from data_tools.labels.label_file import TABLES, Context, Format, LabelFile
from data_tools.labels.source import EXTRA, State, make_rows
from data_tools.labels.splits import split_names
from data_tools.labels.tabular.boxes import box_layout, read_boxes
from data_tools.labels.tabular.cells import spread_packed, spread_records
from data_tools.labels.tabular.columns import Roles, find_roles
from data_tools.labels.tabular.dicom_keys import file_names
from data_tools.labels.tabular.states import is_flag_column, read_statements, refuse_class_on_every_row, row_states
from data_tools.labels.tabular.unused import refuse_unused_boxes, refuse_unused_classes, refuse_unused_flags
from data_tools.settings import DataSettings
from data_tools.tables import simplify, with_decimal_points

_TOTALS = re.compile(r"(grand|sub)?(totals?|totale|sum|summe|gesamt|mean|average|count)")
_LONGEST_TOTAL = 14  # characters; longer names are many, and are not looked at
_COPIED = {"image": "name", "patient": "patient", "slice": "slice", "reader": "reader"}  # roles, to columns of rows


def _recognises(file: LabelFile) -> bool:
    if file.suffix == ".txt" and not file.chosen:  # Excel's "Unicode text", unlike a README, starts with tabs
        return "\t" in file.text.partition("\n")[0] and bool(file.tables)
    return bool(file.tables)


def _read(file: LabelFile) -> pd.DataFrame:
    sheets = {origin: table for origin, table in file.tables.items() if len(table)}
    if not sheets:
        raise UserError(f"{file.path}: the table has no rows.")
    rows = pd.concat([_read_sheet(table, origin, _for_file(file, table)) for origin, table in sheets.items()])
    if file.folder:
        rows["name"] = rows["name"].map({name: name and file.locate(name) for name in rows["name"].unique()})
    return rows


def _for_file(file: LabelFile, table: pd.DataFrame) -> Context:
    """Roboflow's _classes.csv has a column for each class, and no other."""
    settings = file.context.settings
    if file.path.name != "_classes.csv" or settings.class_columns:
        return file.context
    names = [name for name in table if is_flag_column(table[name])]
    return replace(file.context, settings=settings.model_copy(update={"class_columns": names}))


def _read_sheet(table: pd.DataFrame, origin: str, context: Context) -> pd.DataFrame:
    settings = context.settings
    table = spread_records(table, origin)
    context.columns.update(table.columns)
    roles = find_roles(table, origin, settings, context.matcher)
    table = _without_totals(table, roles, origin, context)
    layout = box_layout(roles)
    if layout == ["box"]:
        table = spread_packed(table, roles, origin)

    rows = pd.DataFrame(index=table.index)
    drawn = pd.Series(False, table.index)
    box_columns: list[str] = []
    if layout:
        boxes = read_boxes(table, roles, origin, settings)
        rows = boxes.rows
        drawn = rows["x1"].notna()
        box_columns = boxes.columns
        if _is_anatomical_level(table, roles, drawn, settings):
            del roles["class"]

    said = read_statements(table, roles, drawn, origin, settings)
    rows["state"] = row_states(said, drawn, bool(layout), origin)
    rows["class"] = said.classes.mask(rows["state"] == State.NEGATIVE, "")
    rows["doubtful"] = said.uncertain
    rows["where"] = [f"{origin}, row {number}" for number in table.index]
    for role in _COPIED.keys() & roles.keys():
        rows[_COPIED[role]] = table[roles[role]]
    if (names := file_names(table, roles, origin, context)) is not None:
        rows["name"] = names
    if "split" in roles:
        rows["split"] = split_names(table[roles["split"]], origin, simplify(roles["split"]) == "trainvaltest")

    keys = [roles[role] for role in [*_COPIED, "split"] if role in roles]
    extras = table.drop(columns=[*keys, *box_columns, *said.columns])
    declared = set(map(simplify, [*settings.extra_columns, *settings.class_columns]))
    suspects = extras[[name for name in extras if simplify(name) not in declared]]
    refuse_unused_boxes(suspects, box_columns, origin)
    if layout and "class" not in roles:
        refuse_unused_classes(suspects, drawn, origin)
    if layout and "class" in roles and "class" not in settings.columns:
        refuse_class_on_every_row(said, drawn, roles["class"], origin)
    if layout and said.present.isna().all():
        refuse_unused_flags(suspects, drawn, rows["state"] == State.NEGATIVE, origin)
    if not layout and not said.columns:
        flags = [name for name in suspects if is_flag_column(suspects[name])]
        advice = "their table labels nothing. If they are findings, name them in columns.present or class_columns"
        context.notes.add("yes/no columns not used as labels", flags, advice)
    for name, cells in extras.items():
        rows[EXTRA + name] = with_decimal_points(cells)
    return make_rows(rows)


def _without_totals(table: pd.DataFrame, roles: Roles, origin: str, context: Context) -> pd.DataFrame:
    """The rows that name an image or a patient."""
    column = roles.get("image") or roles["patient"]
    totals = pd.Series(False, table.index)
    for cells in (table[column], table.iloc[:, 0]):
        words = [word for word in cells.unique() if len(word) <= _LONGEST_TOTAL and _TOTALS.fullmatch(simplify(word))]
        totals |= cells.isin([word for word in words if context.matcher.find(word) < 0])
    context.notes.add("rows skipped", [f"{origin}, row {number}" for number in table.index[totals]], "they hold totals")
    table = table[~totals]
    if (blank := table[column] == "").any():
        raise UserError(f"{origin}, row {blank.idxmax()}: {column} is empty. Fill it in, or delete the row.")
    if table.empty:
        raise UserError(f"{origin}: the table has no rows but totals.")
    return table


def _is_anatomical_level(table: pd.DataFrame, roles: Roles, drawn: pd.Series, settings: DataSettings) -> bool:
    """`level` grades retinopathy. Where rows without a box have one such as C3, it says where the slice lies."""
    if simplify(roles.get("class", "")) != "level" or "class" in settings.columns:
        return False
    return bool(table[roles["class"]][~drawn].str.contains(r"[A-Za-z]\d").any())


TABLE = Format(
    name="table",
    title="a table",
    suffixes=(*TABLES, ".txt"),
    recognises=_recognises,
    read=_read,
    needs="a header, and a row for each box, image or patient",
)
