"""What each row of a table says: a box, a finding, none, or nothing."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from data_tools.errors import UserError, some
from data_tools.labels.health import denied_by, is_health_word, may_mean_health
from data_tools.labels.source import State
from data_tools.labels.tabular.cells import plain_classes
from data_tools.labels.tabular.columns import Roles
from data_tools.settings import DataSettings
from data_tools.tables import BLANKS, require, simplify

_YES = ["1", "true", "yes", "y"]
_NO = ["0", "false", "no", "n"]
_TICKS = ["x", "✓", "✔"]
_DOUBT = "-1"  # beside 1 and 0, as in CheXpert
_NO_CLASS = [word for word in BLANKS if word != "none"]  # which is a word for health
_SCORED_BOXES = r"\S+( -?[\d.]+){5}( .*)?"  # class, confidence and corners, as Kaggle's submissions have them


@dataclass(frozen=True)
class Statements:
    """The series share the table's index."""

    classes: pd.Series
    present: pd.Series  # 1, 0, or NaN where the row does not say
    uncertain: pd.Series
    columns: list[str]  # of the table, that went into them


def is_flag_column(cells: pd.Series) -> bool:
    words = set(plain_classes(cells.drop_duplicates(), "").str.lower())
    return words <= {*_YES, *_NO, _DOUBT, *BLANKS} and not words.isdisjoint(_YES)


def read_statements(
    table: pd.DataFrame, roles: Roles, drawn: pd.Series, origin: str, settings: DataSettings
) -> Statements:
    """`drawn` marks the rows that have a box."""
    if settings.class_columns and not drawn.any() and _has_class_columns(table, settings):
        return _from_class_columns(require(table, origin, settings.class_columns), roles, origin, settings)
    says_nothing_else = "class" not in roles and "present" not in roles and not drawn.any()
    if says_nothing_else and (name := _health_column(table, settings)):
        return _from_health_column(table[name], origin, settings)

    nothing = pd.Series("", table.index)
    classes = plain_classes(table[roles["class"]], origin) if "class" in roles else nothing
    present = plain_classes(table[roles["present"]], origin) if "present" in roles else nothing
    if settings.negative == _DOUBT and _are_flags(present):
        present = present.mask(present == _DOUBT, "0")
    uncertain = _declared_unknown(classes, settings) | _declared_unknown(present, settings)
    classes = classes.mask(uncertain & ~drawn | classes.str.lower().isin(_NO_CLASS), "")
    present = present.mask(uncertain, "")
    if drawn.any() and classes.str.fullmatch(_SCORED_BOXES).all():
        classes = classes.str.partition(" ")[0]
    if "class" not in roles and not _are_flags(present):  # a `target` column of grades
        classes = present
        present = nothing
    is_named = settings.class_names or settings.negative and settings.negative.lower() not in _NO
    if not is_named and _are_flags(classes) and not (drawn & classes.str.lower().isin(_NO)).any():
        present = present.mask(present == "", classes)
        classes = nothing
    flags = _flags(present, origin)
    columns = [roles[role] for role in ("class", "present") if role in roles]
    return Statements(classes, flags.mask(flags < 0), uncertain | (flags < 0), columns)


def row_states(said: Statements, drawn: pd.Series, has_boxes: bool, origin: str) -> np.ndarray:
    if (clash := drawn & (said.present == 0)).any():
        raise UserError(f"{origin}, row {clash.idxmax()}: it has a box, yet says that there is no finding.")
    named = said.classes != ""
    zero = said.classes == "0"
    if has_boxes and not (drawn & zero).any():  # a code that no box ever has, beside blank coordinates, is "nothing"
        named &= ~zero
    cases = {
        State.BOX: drawn,
        State.NEGATIVE: said.present == 0,
        State.POSITIVE: (said.present == 1) | named,
        State.UNCERTAIN: said.uncertain,
    }
    return np.select(list(cases.values()), list(cases), State.NEGATIVE if has_boxes else State.SILENT)


def _declared_unknown(cells: pd.Series, settings: DataSettings) -> pd.Series:
    return cells.str.lower().isin([word.lower() for word in settings.unknown_labels])


def _are_flags(cells: pd.Series) -> bool:
    return bool(cells.str.lower().isin([*_YES, *_NO, _DOUBT, *BLANKS]).all())


def _flags(cells: pd.Series, origin: str) -> pd.Series:
    """1, 0, -1 for uncertain, and NaN for blank."""
    words = cells.str.lower()
    if (odd := ~words.isin([*_YES, *_NO, _DOUBT, *BLANKS])).any():
        raise UserError(
            f"{origin}, row {odd.idxmax()}: '{cells[odd].iloc[0]}' is neither 1 (a finding) nor 0. "
            f"If it means uncertain, add --set 'unknown_labels=[\"{cells[odd].iloc[0]}\"]'."
        )
    if (doubt := words == _DOUBT).any() and not words.isin(_NO).any():
        raise UserError(
            f"{origin}, row {doubt.idxmax()}: with no 0 beside it, -1 may mean no finding or uncertain. "
            "Add --negative=-1, or --set unknown_labels=-1."
        )
    return words.map({**dict.fromkeys(_YES, 1), **dict.fromkeys(_NO, 0), _DOUBT: -1}).astype(float)


def _has_class_columns(table: pd.DataFrame, settings: DataSettings) -> bool:
    """The setting may be meant for another of the tables."""
    return not set(map(simplify, table)).isdisjoint(map(simplify, settings.class_columns))


def _from_class_columns(table: pd.DataFrame, roles: Roles, origin: str, settings: DataSettings) -> Statements:
    names = settings.class_columns
    cells = plain_classes(table[names].stack().droplevel(1), origin)
    declared = _declared_unknown(cells, settings)
    cells = cells.mask(cells.str.lower().isin(_TICKS), "1")
    flags = _flags(cells.mask(declared, ""), origin).mask(declared, -1).to_numpy().reshape(len(table), -1)
    classes = pd.Series(["|".join(np.compress(row == 1, names)) for row in flags], table.index, dtype=str)
    present = pd.Series(np.select([classes != "", (flags == 0).all(1)], [1, 0], np.nan), table.index)
    if (health := _health_column(table, settings)) and health not in names:
        present = present.mask(present.isna() & (_flags(plain_classes(table[health], origin), origin) == 1), 0)
    uncertain = pd.Series((flags < 0).any(1), table.index)
    overall = roles.get("present", "")
    if not overall or not is_flag_column(table[overall]):
        return Statements(classes, present, uncertain, [])
    said = _flags(plain_classes(table[overall], origin), origin)
    if (clash := (said == 0) & (classes != "")).any():
        row = clash.idxmax()
        raise UserError(
            f"{origin}, row {row}: {overall} says that there is no finding, and the row has {classes[row]}. Correct "
            f"it or, if {overall} is about something else, add --set extra_columns={overall}."
        )
    return Statements(classes, said.mask(said < 0).fillna(present), uncertain | (said < 0), [overall])


def _health_column(table: pd.DataFrame, settings: DataSettings) -> str:
    """The column of 1 and 0 that marks the healthy rows, such as No Finding.

    Any other No_X, which might be No_Insurance, must be 0 just where columns for the kinds of X have a 1.
    """
    names = [name for name in table if simplify(name).startswith("no") and name not in settings.extra_columns]
    names = [name for name in names if may_mean_health(name) and is_flag_column(table[name])]
    if len(names) != 1:
        return ""
    (name,) = names
    others = [other for other in table if other != name and is_flag_column(table[other])]
    if is_health_word(name):
        return name
    well = _says_yes(table[name])
    kinds = [marked for other in others if not ((marked := _says_yes(table[other])) & well).any()]
    return name if kinds and (np.any(kinds, axis=0) != well).all() else ""


def _says_yes(cells: pd.Series) -> pd.Series:
    return plain_classes(cells, "").str.lower().isin(_YES)


def _from_health_column(cells: pd.Series, origin: str, settings: DataSettings) -> Statements:
    well = _flags(plain_classes(cells, origin), origin)
    if not (well == 0).any():
        raise UserError(
            f"{origin}: {cells.name} marks the healthy rows, but no column is known to mark the others. "
            "Name the findings' columns with --set 'class_columns=[A, B]'."
        )
    is_general = is_health_word(cells.name) or "finding" in settings.model_fields_set
    classes = pd.Series(np.where(well == 0, "" if is_general else denied_by(cells.name), ""), cells.index, dtype=str)
    return Statements(classes, 1 - well.mask(well < 0), well < 0, [cells.name])


def refuse_class_on_every_row(said: Statements, drawn: pd.Series, column: str, origin: str) -> None:
    """`grade` or `category` may describe every image, and not its finding. Then blank boxes are the negatives."""
    blank = said.classes[~drawn]
    if simplify(column) not in ("grade", "category") or blank.empty or said.present.notna().any():
        return
    if (blank != "").all() and set(blank) <= set(said.classes[drawn]):
        raise UserError(
            f"{origin}: rows without a box have a {column} too ({some(blank.unique(), 3)}). If they are findings, add "
            f"--set columns.class={column}. If they have none, add --set extra_columns={column}."
        )
