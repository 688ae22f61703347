"""Class names: one spelling for each, and which of them means that there is no finding."""

from unicodedata import normalize

import pandas as pd

from data_tools.errors import UserError, some
from data_tools.notes import Notes
from data_tools.settings import DataSettings
from data_tools.tables import simplify
from data_tools.task import Task

MAX_CLASSES = 1000


def is_health_word(name: str) -> bool:
    return simplify(name) in ("normal", "healthy", "negative", "nofinding", "nofindings", "none")


def settle_classes(rows: pd.DataFrame, settings: DataSettings, notes: Notes) -> tuple[pd.DataFrame, Task]:
    """Label rows with one class each and with `negative` states filled in, and the task they set."""
    rows = rows.copy()
    is_box = rows["state"] == "box"
    if (barred := is_box & rows["class"].str.contains("|", regex=False)).any():
        raise UserError(f"{rows['where'][barred].iloc[0]}: a box has one class, and '|' separates classes.")
    if rows["class"].str.contains("|", regex=False).any():
        rows = rows.assign(**{"class": rows["class"].str.split("|")}).explode("class", ignore_index=True)
        is_box = rows["state"] == "box"

    spelling: dict[str, str] = {}
    renamed = {}
    for name in rows["class"].value_counts().index:
        tidy = " ".join(settings.class_names.get(name, name).split())
        renamed[name] = spelling.setdefault(normalize("NFKC", tidy).casefold().rstrip("."), tidy)
    rows["class"] = rows["class"].map(renamed).astype(str)
    names = sorted(set(rows["class"]) - {""})
    if len(names) > MAX_CLASSES:
        raise UserError(f"{len(names):,} classes ({some(names, 3)}); the limit is {MAX_CLASSES:,}.")

    healthy = _healthy_classes(names, settings)
    well = rows["class"].isin(healthy)
    notes.add("boxes dropped", rows["where"][well & is_box], "their class means that there is no finding")
    rows.loc[well, "state"] = "negative"
    has_boxes = bool((rows["state"] == "box").any())
    findings = [name for name in names if name not in healthy]
    if has_boxes:
        boxed = set(rows["class"][rows["state"] == "box"])
        if boxed == {""} and len(findings) == 1:
            rows.loc[rows["state"] == "box", "class"] = findings[0]
        elif "" in boxed:
            rows.loc[(rows["state"] == "box") & (rows["class"] == ""), "class"] = settings.finding
            findings = sorted({*findings, settings.finding})
        never_boxed = sorted(set(findings) - set(rows["class"][rows["state"] == "box"]))
        if never_boxed and settings.negative is None and not (rows["state"] == "negative").any():
            raise UserError(
                f"No image is negative, and the class {some(never_boxed)} never has a box. "
                "If it means no finding, add --negative CLASS; if it is a finding, add --negative none."
            )
    findings = findings or [settings.finding]
    if len(findings) == 1:
        rows.loc[rows["state"] == "positive", "class"] = findings[0]

    has_any = (
        has_boxes
        or len(findings) == 1
        or bool((rows["state"] == "negative").any() or settings.unlabelled == "negative")
    )
    if not has_any and len(findings) == 2 and settings.negative is None:
        raise UserError(
            f"Which of the classes {findings[0]} and {findings[1]} means no finding? "
            "Add --negative CLASS, or --negative none if both are findings."
        )
    negative = "" if has_boxes or not has_any else next(iter(healthy), "negative")
    rows.loc[rows["state"] == "negative", "class"] = negative
    return rows, Task(findings=findings, negative=negative, has_any=has_any, has_boxes=has_boxes)


def _healthy_classes(names: list[str], settings: DataSettings) -> list[str]:
    wanted = (settings.negative or "").casefold()
    named = [name for name in names if name.casefold() == wanted]
    if wanted == "none" and not named:
        return []
    if wanted and not named and names:
        raise UserError(f"--negative {settings.negative}: no such class. The classes are {some(names, 20)}.")
    return named + [name for name in names if is_health_word(name) and name not in named]
