"""Tables with several boxes or classes in one cell, spread out so that each row has one box."""

import ast
import json
import re
from typing import Any

import pandas as pd

from data_tools.errors import UserError
from data_tools.labels.source import to_floats
from data_tools.labels.tabular.columns import ALIASES, Roles
from data_tools.tables import BLANKS, simplify

_NO_BOX = {*map(simplify, BLANKS), "nobox"}
_RECORDS = r"""\[?\s*\{\s*["']"""
_X_NAMES = {simplify(name) for role in ("x", "x1", "cx") for name in ALIASES[role]}
_BETWEEN_BOXES = re.compile(r"[\])]\s*[,;]?\s*[\[(]|[;|\n]")


def spread_records(table: pd.DataFrame, origin: str) -> pd.DataFrame:
    """A column of lists such as [{'x': 1, 'y': 2, ...}] becomes a row for each record and a column for each key."""
    for name, cells in table.items():
        listed = cells[cells.str.startswith(("[", "{"))]
        listed = listed[listed.str.match(_RECORDS)]
        if listed.empty or not _X_NAMES & set(map(simplify, re.findall(r"\w+", listed.iloc[0]))):
            continue
        records = {number: _records(cell, f"{origin}, row {number}, column {name}") for number, cell in cells.items()}
        spread = pd.Series(records).explode()
        fields = pd.DataFrame(spread.tolist(), index=spread.index).fillna("").astype(str)
        replaced = [other for other in table if other == name or simplify(other) in map(simplify, fields)]
        sizes = {other: f"image_{simplify(other)}" for other in replaced if simplify(other) in ("width", "height")}
        rest = table.rename(columns=sizes).drop(columns=replaced, errors="ignore").loc[spread.index]
        return pd.concat([rest, fields], axis=1)
    return table


def _records(cell: str, where: str) -> list[dict[str, str]]:
    value = [] if simplify(cell) in _NO_BOX else _literal(cell, where)
    records = value if isinstance(value, list) else [value]
    if not all(isinstance(record, dict) for record in records):
        raise UserError(f"{where}: expected a list of boxes, found {cell[:80]}.")
    return [{str(key): _as_text(item) for key, item in record.items()} for record in records] or [{}]


def _as_text(value: Any) -> str:
    return "|".join(map(str, value)) if isinstance(value, list) else str(value)


def _literal(cell: str, where: str) -> Any:
    """JSON, or a list as Python prints it."""
    try:
        return ast.literal_eval(cell) if "'" in cell and '"' not in cell else json.loads(cell)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise UserError(f"{where}: not a JSON list: {cell[:80]}") from error


def spread_packed(table: pd.DataFrame, roles: Roles, origin: str) -> pd.DataFrame:
    """A row for each box of the `box` column, whose cell becomes four numbers, or none.

    A list of as many classes as boxes is dealt out among them.
    """
    column = roles["box"]
    boxes = [_packed(cell, f"{origin}, row {number}, column {column}") for number, cell in table[column].items()]
    counts = [len(found) for found in boxes]
    spread = table.loc[table.index.repeat(counts)].copy()
    spread[column] = pd.Series([box for found in boxes for box in found], spread.index, dtype=object)
    if "class" in roles:
        lists = [cell.split("|") for cell in plain_classes(table[roles["class"]], origin)]
        dealt = [names if len(names) == n else ["|".join(names)] * n for names, n in zip(lists, counts, strict=True)]
        spread[roles["class"]] = [name for names in dealt for name in names]
    return spread


def _packed(cell: str, where: str) -> list[list[float]]:
    if simplify(cell) in _NO_BOX:
        return [[float("nan")] * 4]

    def words(text: str) -> list[str]:
        return re.findall(r"[^\s,;\[\]()]+", text)

    parts = [cell] if len(words(cell)) == 4 else _BETWEEN_BOXES.split(cell)
    return [to_floats(words(part), where, 4) for part in parts if part.strip()]


def plain_classes(cells: pd.Series, origin: str) -> pd.Series:
    """Lists such as ['a', 'b'] become a|b, and a spreadsheet's 1.0 becomes 1. Anything else is kept."""
    plain = {}
    for number, cell in cells.drop_duplicates().items():
        plain[cell] = re.sub(r"^(-?\d+)([.,]0+|([.,]0+)?[eE]\+00)$", r"\1", cell)
        if re.fullmatch(r"""\[\s*((["'][^{}]*|[\d\s,]*))\]""", cell):
            plain[cell] = _as_text(_literal(cell, f"{origin}, row {number}")) or "none"
    return cells.map(plain).astype(str)
