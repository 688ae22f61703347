"""The one table reader and writer. Every cell is read as text; numbers are asked for by column."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd

from data_tools.errors import UserError, some
from data_tools.files import atomic, read_text

CORNERS = ["x1", "y1", "x2", "y2"]
BLANKS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-"]
_FORMULA = r"[=+\-@'\t\r]"
_HEADER_WITHIN = 50  # lines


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
    """
    if path.suffix.lower() in (".xls", ".xlsx", ".ods"):
        raise UserError(f"{path}: workbooks are not read. Save the sheet as 'CSV UTF-8'.")
    text = read_text(path)
    try:
        skip, separator = _find_header(path, text, {simplify(key) for key in keys}, keys)
        lines = islice(io.StringIO(text), skip, None)
        header, *rows = csv.reader(lines, delimiter=separator, skipinitialspace=strip, strict=not strip)
    except csv.Error as error:
        raise UserError(f"{path}: not a readable table ({error}). Check its quotation marks.") from error
    header = [re.sub(f"^'(?={_FORMULA})", "", name.strip()) for name in header]
    while not header[-1]:
        header.pop()
    width, kept = len(header), {}
    for number, row in enumerate(rows, skip + 2):
        if not "".join(row).strip() or row[:width] == header:
            continue
        if len(row) != width:
            if "".join(row[width:]).strip():
                raise UserError(
                    f"{path}, row {number}: {len(row)} cells under {width} column names. "
                    f"Quote any cell that holds '{separator}'."
                )
            row = (row + [""] * width)[:width]
        kept[number] = row
    table = pd.DataFrame(list(kept.values()), list(kept), header, dtype=object)
    table = table.loc[:, [bool(name) for name in header]]
    if table.columns.has_duplicates:
        raise UserError(f"{path}: two columns are named {some(table.columns[table.columns.duplicated()])}.")
    for name in table:
        cells = [cell.strip() for cell in table[name].tolist()] if strip else table[name].tolist()
        cells = [c[1:] if c[:1] == "'" and re.match(_FORMULA, c[1:]) else c for c in cells]
        table[name] = pd.Series(cells, table.index, dtype=str)
    return table


def _find_header(path: Path, text: str, wanted: set[str], keys: Collection[str]) -> tuple[int, str]:
    candidates = []
    for number, line in enumerate(islice(io.StringIO(text), _HEADER_WITHIN)):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            if known := len({simplify(cell) for cell in cells} & wanted):
                candidates.append((sum(map(bool, cells)) > 1, -number, known, separator))
    if not candidates:
        raise UserError(
            f"{path}: found no header. It needs a column such as {some(keys, 4)}, with commas, semicolons "
            "or tabs between columns, saved as UTF-8. Name other columns with the `columns` setting."
        )
    _, number, _, separator = max(candidates)
    return -number, separator


def require(table: pd.DataFrame, path: Path, names: Sequence[str]) -> pd.DataFrame:
    """The table with `names` spelled as given, or an error that lists the missing ones."""
    spelled = {simplify(name): name for name in names if name not in table}
    table = table.rename(columns=lambda name: spelled.pop(simplify(name), name))
    if missing := [name for name in names if name not in table]:
        raise UserError(f"{path}: no column {some(missing)}. Its columns are {some(table.columns, 12)}.")
    return table


def numbers(cells: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Text as floats, NaN where blank. Decimal commas are read where they cannot separate thousands."""
    flat = pd.Series(cells.to_numpy().ravel(), dtype=str)

    def refuse(bad: pd.Series, why: str) -> None:
        if bad.any():
            row, column = divmod(int(bad.to_numpy().argmax()), cells.shape[1])
            raise UserError(
                f"{path}, row {cells.index[row]}, column {cells.columns[column]}: '{cells.iloc[row, column]}' {why}"
            )

    if (comma := flat.str.contains(",", regex=False)).any():
        grouped = flat.str.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}")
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
