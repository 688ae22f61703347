"""The one table reader and writer. Every cell is read as text; numbers are asked for by column."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from data_tools.errors import UserError, some
from data_tools.files import atomic, check_size, read_text
from data_tools.limits import MAX_WORKBOOK_BYTES

CORNERS = ["x1", "y1", "x2", "y2"]
BLANKS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-"]
OLD_WORKBOOKS = (".xls", ".ods")  # known only so as to say that they are not read
WORKBOOKS = (".xlsx", ".xlsm", *OLD_WORKBOOKS)
_FORMULA = r"[=+\-@'\t\r]"
_GROUPED = r"-?[1-9]\d{0,2}[.,]\d{3}"  # 1,234 may be a thousand or a little over one
_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_HEADER_WITHIN = 50  # lines
_LONGEST_HEADER = 100_000  # characters, within what the csv module takes for one cell


def simplify(name: str) -> str:
    """A name without letter case, spaces and punctuation: `Patient ID` and `patient_id` agree."""
    return re.sub(r"[\W_]", "", normalize("NFKC", name).casefold())


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.copy()
    for name, column in table.items():
        if not pd.api.types.is_numeric_dtype(column):
            text = column.astype("string")
            safe[name] = text.mask(text.str.match(_FORMULA, na=False), "'" + text)
    safe.columns = [re.sub(f"^(?={_FORMULA})", "'", name) for name in table.columns]
    with atomic(path) as partial:
        safe.to_csv(partial, index=False, lineterminator="\n")


def read_table(path: Path, keys: Collection[str], strip: bool = True) -> pd.DataFrame:
    """A table of text, indexed by row number in the file.

    The header is the first line that names one of `keys`, which also settles the separator.
    Without `strip` the file is one of ours, and every cell is kept as it is.
    """
    sheets = read_sheets(path, keys, strip)
    if not sheets:
        raise missing_header(path, keys)
    if len(sheets) > 1:
        raise UserError(f"{path}: {len(sheets)} sheets have a column such as {some(keys, 2)}. Keep one of them.")
    return next(iter(sheets.values()))


def read_sheets(path: Path, keys: Collection[str], strip: bool = True) -> dict[str, pd.DataFrame]:
    """Each table in a file that has a header, by the name that messages give it. Only a workbook has several."""
    texts = _workbook_as_text(path) if path.suffix.lower() in WORKBOOKS else {str(path): read_text(path)}
    tables = {}
    for origin, text in texts.items():
        try:
            if header := _find_header(text, keys):
                tables[origin] = _parse(origin, text, header, strip)
        except csv.Error as error:
            raise UserError(f"{origin}: not a readable table ({error}). Check its quotation marks.") from error
    return tables


def missing_header(path: Path, keys: Collection[str]) -> UserError:
    return UserError(
        f"{path}: found no header. It needs a column such as {some(keys, 4)}, with commas, semicolons "
        "or tabs between columns. Name other columns with the `columns` setting."
    )


def _workbook_as_text(path: Path) -> dict[str, str]:
    check_size(path, MAX_WORKBOOK_BYTES)
    try:
        with pd.ExcelFile(path, engine="openpyxl") as workbook:
            sheets = pd.read_excel(workbook, sheet_name=None, header=None, dtype=str, na_filter=False)
            for name, sheet in sheets.items():
                _fill_merged(sheet, workbook.book[name])
    except Exception as error:  # a damaged archive raises nearly every kind
        raise UserError(f"{path}: not a readable .xlsx workbook ({error}). Save it as .xlsx or 'CSV UTF-8'.") from error
    return {f"{path}, sheet {name}": sheet.to_csv(header=False, index=False) for name, sheet in sheets.items()}


def _fill_merged(cells: pd.DataFrame, worksheet: Any) -> None:
    """A cell that is merged down several rows belongs to each of them."""
    from openpyxl.utils import range_boundaries

    # openpyxl lists merged cells only if it loads the whole sheet for editing, at many times the memory.
    with worksheet._get_source() as source:
        ranges = _MERGED.findall(source.read())
    for found in ranges:
        column, top, _, bottom = range_boundaries(found.decode())
        if top < len(cells) and column <= cells.shape[1]:
            cells.iloc[top:bottom, column - 1] = cells.iloc[top - 1, column - 1]


@dataclass(frozen=True)
class _Header:
    line: int  # from 0
    separator: str


def _find_header(text: str, keys: Collection[str]) -> _Header | None:
    """A line of several cells beats a title of one, then the first line wins, then the separator that finds most."""
    wanted = set(map(simplify, keys))
    ranks = {}
    for number, line in enumerate(islice(io.StringIO(text, newline=None), _HEADER_WITHIN)):
        for separator in ",;\t|":
            cells = next(csv.reader([line[:_LONGEST_HEADER]], delimiter=separator, skipinitialspace=True), [])
            if known := len(wanted.intersection(map(simplify, cells))):
                ranks[_Header(number, separator)] = (sum(map(bool, cells)) > 1, -number, known)
    return max(ranks, key=ranks.__getitem__, default=None)


def _parse(origin: str, text: str, header: _Header, strip: bool) -> pd.DataFrame:
    lines = islice(io.StringIO(text, newline=None), header.line, None)
    names, *rows = csv.reader(lines, delimiter=header.separator, skipinitialspace=strip, strict=not strip)
    names = [_unescape(name.strip().replace("\n", " ")) for name in names]
    while names and not names[-1]:
        names.pop()
    width = len(names)
    kept = {}
    for number, row in enumerate(rows, header.line + 2):
        if not "".join(row).strip() or row[:width] == names:
            continue
        if len(row) != width:
            if "".join(row[width:]).strip():
                raise UserError(
                    f"{origin}, row {number}: {len(row)} cells under {width} column names. "
                    f"Quote any cell that holds '{header.separator}'."
                )
            row = (row + [""] * width)[:width]
        kept[number] = row
    table = pd.DataFrame(list(kept.values()), index=list(kept), columns=names, dtype=object)
    table = table.loc[:, [bool(name) for name in names]]
    if table.columns.has_duplicates:
        raise UserError(f"{origin}: two columns are named {some(table.columns[table.columns.duplicated()])}.")
    for name in table:
        cells = [cell.strip() for cell in table[name].tolist()] if strip else table[name].tolist()
        table[name] = pd.Series([_unescape(cell) if cell[:1] == "'" else cell for cell in cells], table.index, str)
    return table


def _unescape(cell: str) -> str:
    return re.sub(f"^'(?={_FORMULA})", "", cell)


def require(table: pd.DataFrame, path: Path | str, names: Sequence[str]) -> pd.DataFrame:
    """The table with `names` spelled as given, or an error that lists the missing ones."""
    spelled = {simplify(name): name for name in names if name not in table}
    table = table.rename(columns=lambda name: spelled.pop(simplify(name), name))
    if missing := [name for name in names if name not in table]:
        raise UserError(f"{path}: no column {some(missing)}. Its columns are {some(table.columns, 12)}.")
    return table


def numbers(cells: pd.DataFrame, path: Path | str) -> pd.DataFrame:
    """Text as floats, NaN where blank. Decimal commas are read where they cannot separate thousands."""
    flat = pd.Series(cells.to_numpy().ravel(), dtype=str)

    def refuse(bad: pd.Series, why: str) -> None:
        if bad.any():
            row, column = divmod(int(bad.to_numpy().argmax()), cells.shape[1])
            raise UserError(
                f"{path}, row {cells.index[row]}, column {cells.columns[column]}: '{cells.iloc[row, column]}' {why}"
            )

    if (comma := flat.str.contains(",", regex=False)).any():
        grouped = flat.str.fullmatch(_GROUPED)
        point = flat.str.contains(".", regex=False)
        unclear = "may hold a thousands separator or a decimal mark. Save the table without separators."
        refuse(grouped & (point if (comma & ~grouped).any() else comma), unclear)
        flat = flat.str.replace(",", ".", regex=False)
    values = np.array([_number(cell) for cell in flat.tolist()], dtype=float)
    refuse(pd.Series(np.isinf(values)), "is not a number.")
    return pd.DataFrame(values.reshape(cells.shape), cells.index, cells.columns)


def _number(cell: str) -> float:
    try:
        return float(cell or "nan")
    except ValueError:
        return np.nan if cell.lower() in BLANKS else np.inf


def with_decimal_points(cells: pd.Series) -> pd.Series:
    """A column of numbers with its decimal commas as points. Any other column is unchanged."""
    values = pd.Series(cells.unique(), dtype=str)
    values = values[~values.str.lower().isin(BLANKS)]
    with_comma = values[values.str.contains(",", regex=False)]
    if with_comma.str.fullmatch(_GROUPED).all() or not values.str.fullmatch(r"[-+]?\d+([.,]\d+)?").all():
        return cells
    return cells.str.replace(",", ".", regex=False)
