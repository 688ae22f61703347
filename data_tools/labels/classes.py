"""Class names: one spelling for each, and which of them means that there is no finding."""

import re
from unicodedata import normalize

import pandas as pd

from data_tools.errors import UserError, some
from data_tools.labels.health import healthy_among, may_mean_health
from data_tools.labels.source import DRAWN, FINDINGS, State, of_patients
from data_tools.limits import MAX_CLASSES
from data_tools.notes import Notes
from data_tools.settings import DataSettings
from data_tools.tables import CORNERS
from data_tools.task import Task

_DATA = re.compile(r"""[\[{]\s*[\[{"']|\{\}|\[\]|(-?[\d.]+[\s,;]+){3}-?\d""")  # JSON, or four numbers in a row
_DOUBTS = {"-1", "?", "unknown", "uncertain", "unlabelled", "unlabeled", "unsure", "ungradable"}
_DUMMY = 1  # the far corner of the box that tables give a row with no finding


def settle_classes(
    rows: pd.DataFrame, images: pd.DataFrame, settings: DataSettings, notes: Notes
) -> tuple[pd.DataFrame, Task]:
    """Label rows with one class each and with their final states, and the task that they set.

    Rows without an image get their state, but add no class to the task.
    """
    rows = _one_spelling(_one_class_each(rows), settings)
    _settle_doubts(rows, settings)
    here = rows["image"] >= 0
    _refuse_data(rows[here])
    names = sorted(set(rows["class"][here].unique()) - {""})
    if len(names) > MAX_CLASSES:
        raise UserError(f"{len(names):,} classes ({some(names, 3)}); the limit is {MAX_CLASSES:,}.")

    healthy = _healthy_classes(rows[here], names, settings)
    elsewhere = [name for name in rows["class"][~here].unique() if name not in names and healthy_among([name])]
    well = rows["class"].isin([*healthy, *elsewhere])
    drawn = rows["state"].isin(DRAWN)
    dropped = rows[well & drawn & here]
    image_ids = images["image_id"].array.take(dropped["image"].to_numpy(int))
    notes.add("boxes dropped", dropped["where"], "their class means that there is no finding", image_ids)
    rows.loc[well, "state"] = State.NEGATIVE.value
    rows.loc[well & drawn & ~_is_dummy(rows), "state"] = State.EMPTY.value  # a healthy cell may lie beside an ill one

    findings = [name for name in names if name not in healthy]
    has_boxes = bool((here & (rows["state"] == State.BOX)).any())
    has_negatives = bool((here & rows["state"].isin([State.NEGATIVE, State.EMPTY])).any())
    rows["stated"] = rows["class"].mask(rows["doubtful"], "")
    patient_classes = _patient_classes(rows[here], findings, settings) if has_boxes or has_negatives else []
    if has_boxes:
        knows_health = has_negatives or bool(settings.class_columns) or settings.unlabelled == "negative"
        _ask_about_unboxed(rows[here], patient_classes, knows_health, settings)
    rows.loc[rows["class"].isin(patient_classes), "class"] = ""
    findings = [name for name in findings if name not in patient_classes]
    findings = _name_boxes(rows, findings, settings) or [settings.finding]
    if has_boxes:
        _ask_about_unboxed(rows[here], findings, has_negatives, settings)
    if len(findings) == 1:
        rows.loc[rows["state"] == State.POSITIVE, "class"] = findings[0]

    has_any = has_boxes or has_negatives or len(findings) == 1 or settings.unlabelled == "negative"
    if not has_any and len(findings) == 2 and settings.negative is None:
        raise UserError(
            f"Which of the classes {findings[0]} and {findings[1]} means no finding? "
            "Add --negative CLASS, or --negative none if both are findings."
        )
    negative = "" if has_boxes or not has_any else next(iter(healthy), "negative")
    return rows, Task(
        findings=findings,
        negative=negative,
        has_any=has_any,
        has_boxes=has_boxes,
        patient_classes=patient_classes,
    )


def _patient_classes(rows: pd.DataFrame, findings: list[str], settings: DataSettings) -> list[str]:
    """Those that only patients' labels name, where boxes, or images marked yes or no, say where the findings are.

    None if they can name those findings instead: the findings have no names, and no patient has two classes.
    """
    rows = rows[rows["state"].isin(FINDINGS)]
    if settings.inherit_labels or not rows["shared"].any():
        return []
    of_images = rows[~of_patients(rows)]
    named = set(of_images["class"].unique()) - {""}
    if of_images.empty or named and not of_images["state"].isin(DRAWN).any():
        return []
    has_two = rows[rows["class"] != ""].drop_duplicates(["image", "class"])["image"].duplicated().any()
    has_own_name = "finding" in settings.model_fields_set and (len(findings) > 1 or settings.challenge)
    if named or has_two or has_own_name:
        return [name for name in findings if name not in {*named, settings.finding}]
    return []


def _refuse_data(rows: pd.DataFrame) -> None:
    for where, name in rows.drop_duplicates("class")[["where", "class"]].itertuples(index=False):
        if _DATA.search(name):
            raise UserError(
                f"{where}: the class {name[:80]} is JSON or a list of numbers, not a name. Name the column of boxes "
                "with --set columns.box=NAME, and that of classes with --set columns.class=NAME."
            )


def _one_class_each(rows: pd.DataFrame) -> pd.DataFrame:
    names = set(rows["class"].unique())
    lists = {name: parts for name in names if len(parts := re.split(r"\s*[;,]\s*", name)) > 1 and names >= set(parts)}
    if lists:  # a comma separates classes only if each of them also occurs alone
        rows = rows.assign(**{"class": rows["class"].replace({name: "|".join(lists[name]) for name in lists})})
    several = rows["class"].str.contains("|", regex=False)
    if (barred := several & rows["state"].isin(DRAWN)).any():
        raise UserError(f"{rows['where'][barred].iloc[0]}: a box has one class, and '|' separates classes.")
    if several.any():
        rows = rows.assign(**{"class": rows["class"].str.split("|")}).explode("class")
    return rows.reset_index(drop=True)


def _one_spelling(rows: pd.DataFrame, settings: DataSettings) -> pd.DataFrame:
    """The commonest spelling stands for the others."""
    spelling: dict[str, str] = {}
    renamed = {}
    for name in rows["class"].value_counts().index:
        tidy = " ".join(normalize("NFC", settings.class_names.get(name, name)).split())
        renamed[name] = spelling.setdefault(normalize("NFKC", tidy).casefold().rstrip("."), tidy)
    return rows.assign(**{"class": rows["class"].map(renamed).astype(str)})


def _settle_doubts(rows: pd.DataFrame, settings: DataSettings) -> None:
    """An image of the class `unknown` has no finding for certain. A box of that class is one."""
    names = rows["class"].unique()
    unboxed = rows["state"] == State.POSITIVE
    declared = {word.casefold() for word in settings.unknown_labels}
    uncertain = unboxed & rows["class"].isin([name for name in names if name.casefold() in declared])
    rows.loc[uncertain, ["state", "class"]] = [State.UNCERTAIN.value, ""]
    answered = {*settings.class_names.values(), *settings.class_order, settings.negative}
    doubtful = [name for name in names if name.casefold() in _DOUBTS and name not in answered]
    if (asked := unboxed & (rows["image"] >= 0) & rows["class"].isin(doubtful)).any():
        row = rows[asked].iloc[0]
        name = row["class"]
        raise UserError(
            f"{row['where']}: is '{name}' a finding? If it means that nobody knows, add "
            f"--set 'unknown_labels={name}'. If it is a class, add --set 'class_names.{name}={name}'."
        )


def _is_dummy(rows: pd.DataFrame) -> pd.Series:
    whole = rows["relative"] & (rows["x2"] - rows["x1"] == 1) & (rows["y2"] - rows["y1"] == 1)
    return (rows[CORNERS].max(axis=1) <= _DUMMY) & ~rows["relative"] | whole


def _healthy_classes(rows: pd.DataFrame, names: list[str], settings: DataSettings) -> list[str]:
    wanted = (settings.negative or "").casefold()
    named = [name for name in names if name.casefold() == wanted]
    if wanted == "none" and not named:
        return []
    if wanted and not named and names:
        raise UserError(f"--negative {settings.negative}: no such class. The classes are {some(names, 20)}.")
    usual = [name for name in healthy_among(names) if name not in named]
    real = rows[rows["state"].isin(DRAWN) & ~_is_dummy(rows)]
    boxed = set(real["class"].unique())
    suspects = [name for name in names if name in boxed and (name in usual or may_mean_health(name))]
    if suspects and not wanted:
        own = real[real["class"] == suspects[0]]
        raise UserError(
            f"{own['where'].iloc[0]}: {len(own):,} boxes are drawn for the class '{suspects[0]}'. If it means no "
            f"finding, add --negative '{suspects[0]}', which drops them. If it is a finding, add --negative none, "
            "or --negative with the class that does mean no finding."
        )
    return named + [name for name in usual if name not in boxed]


def _name_boxes(rows: pd.DataFrame, findings: list[str], settings: DataSettings) -> list[str]:
    """A box without a class takes its image's, if that has just one. Gives the findings that result."""
    drawn = rows["state"].isin(DRAWN) & (rows["image"] >= 0)
    nameless = drawn & (rows["class"] == "")
    if not nameless.any():
        return findings
    no_box_is_named = (nameless == drawn).all()
    only_crowds_are_nameless = rows["crowd"][nameless].all()
    if len(findings) == 1 and (no_box_is_named or only_crowds_are_nameless):
        rows.loc[nameless, "class"] = findings[0]
        return findings
    stated = rows[(rows["state"] == State.POSITIVE) & (rows["class"] != "")].drop_duplicates(["image", "class"])
    sole = stated.drop_duplicates("image", keep=False).set_index("image")["class"]
    rows.loc[nameless, "class"] = sole.reindex(rows["image"][nameless], fill_value=settings.finding).to_numpy()
    return sorted({*findings, *rows["class"][nameless].unique()})


def _ask_about_unboxed(rows: pd.DataFrame, findings: list[str], has_negatives: bool, settings: DataSettings) -> None:
    boxed = set(rows["class"][rows["state"].isin(DRAWN)].unique())
    stated = set(rows["class"][rows["state"].isin(FINDINGS)].unique())
    unboxed = [name for name in findings if name in stated - boxed]
    suspects = [name for name in unboxed if may_mean_health(name)] if has_negatives else unboxed
    if suspects and settings.negative is None:
        raise UserError(
            f"The class {some(suspects)} never has a box. "
            "If it means no finding, add --negative CLASS; if it is a finding, add --negative none."
        )
