"""What the models say of each image or patient, and how that stands against the truth."""

from dataclasses import dataclass
from enum import StrEnum
from functools import partial

import numpy as np
import pandas as pd

from data_tools.status import Status, has_finding, is_known, is_unboxed
from data_tools.task import Task, column
from detect.evaluation.operating import OperatingPoints
from detect.report.viewer.content import Coded, Likeliest, Reading

UNBOXED = "ill but unboxed"
UNFAMILIAR = "unfamiliar"
_ELSEWHERE = "box elsewhere"  # a hit by luck: no box touches a true one
_MOST_CLASSES = 6  # whose probabilities are shown for a row; there may be a thousand


class Tone(StrEnum):
    FINDING = "finding"
    CLEAR = "clear"
    UNDECIDED = "undecided"  # failed or incomplete
    PARTIAL = "partial"  # nothing on this image, of a patient who is undecided


class Outcome(StrEnum):
    HIT = "hit"
    MISS = "miss"
    FALSE_ALARM = "false alarm"
    CORRECT_NEGATIVE = "correct negative"
    WRONG_CLASS = "wrong class"


@dataclass(frozen=True)
class Facts:
    """What is known of a row without any model."""

    truth: str  # in words; empty where the page has no truth
    ill: bool
    classes: list[str]
    split: str
    problem: str


@dataclass(frozen=True)
class Verdict:
    results: list[str]  # the result; after it `incomplete`, for a patient who is so despite a finding, and `unfamiliar`
    tone: Tone
    classes: list[str]
    outcomes: list[str]


def _classes(joined: str) -> list[str]:
    return joined.split("|") if joined else []


def _listed(joined: str) -> str:
    return joined.replace("|", ", ")


def truth_in_words(status: str, label: str, has_boxes: bool) -> str:
    """Never "positive", which the pages keep for what a model says."""
    names = _listed(label)
    if status == Status.BOXED:
        return names
    if status == Status.POSITIVE:
        return f"{names or 'finding'}, unboxed" if has_boxes else names or "finding"
    if status == Status.NEGATIVE:
        return names or "no finding"
    return status


def facts_of(table: pd.DataFrame, task: Task) -> Coded:
    """From `status`, `label`, `split` and `problem`, each of which may be empty or absent."""

    def describe(status: str, label: str, split: str, problem: str, ill: bool) -> Facts:
        return Facts(truth_in_words(status, label, task.has_boxes), ill, _classes(label), _listed(split), problem)

    cells = table.reindex(columns=["status", "label", "split", "problem"]).astype(object).fillna("")
    return Coded.of(cells.assign(ill=has_finding(cells["status"]) & task.has_any), describe)


def _highest(table: pd.DataFrame, model: str, kind: str) -> np.ndarray:
    """Of "any finding"; where there is no such thing, of the likeliest class."""
    name = column(model, kind)
    names = [name] if name in table else [other for other in table if other.startswith(f"{name}:")]
    return table[names].astype(float).max(axis=1).to_numpy(float)


def called_classes(table: pd.DataFrame, model: str, task: Task) -> pd.Series:
    """The findings that a model names in each row of its predictions, joined as labels are."""
    if column(model, "class") in table:
        named = table[column(model, "class")]
        return named.where(named.isin(task.findings), "").astype(object)
    joined = pd.Series("", table.index, object)
    for name in task.findings:
        decision = column(model, "positive", name) if task.classes else column(model, "positive")
        if decision in table:
            joined[table[decision].astype(float) == 1] += f"|{name}"
    return joined.str.removeprefix("|")


def calls_of(table: pd.DataFrame, model: str, task: Task) -> pd.DataFrame:
    """One model's `result`, `tone` and `classes` for each row of its predictions."""
    classes = called_classes(table, model, task)
    if column(model, "positive") in table:
        flagged = table[column(model, "positive")].astype(float) == 1
    else:
        flagged = classes != ""
    classes = classes.where(flagged, "")
    named = classes.str.replace("|", ", ") if task.classes else pd.Series("", table.index, object)
    result = named.where(named != "", np.where(flagged, "positive", "negative"))
    return pd.DataFrame({"result": result, "tone": np.where(flagged, Tone.FINDING, Tone.CLEAR), "classes": classes})


def reading_of(
    table: pd.DataFrame, model: str, operating: OperatingPoints, task: Task, level: str, prefix: str = ""
) -> Reading:
    """`level` is `image` or `patient`. Where `table` marks a row `undecided`, it is never called negative."""
    scores = _highest(table, model, "score")
    calls = calls_of(table, model, task)
    says = calls["result"]
    if "undecided" in table:
        unflagged = table["undecided"] & (calls["tone"] == Tone.CLEAR)
        says = says.mask(unflagged, "undecided" if level == "patient" else "not flagged")
    says = says.mask(np.isnan(scores), "not scored")

    threshold = None
    probability = None
    name = column(model, "score")
    if point := operating.points[level].get(name):
        threshold = point.threshold
        at_threshold = operating.apply({name: np.array([threshold])}, task, level)
        probability = float(at_threshold[column(model, "probability")][0])
    return Reading(
        model=prefix + model,
        scores=scores,
        probabilities=_highest(table, model, "probability"),
        says=Coded.of(says.to_frame("text"), lambda text: text),
        threshold=threshold,
        threshold_probability=probability,
        likeliest=_likeliest(table, model, task),
    )


def _likeliest(table: pd.DataFrame, model: str, task: Task) -> Likeliest:
    names = [name for name in task.classes if column(model, "probability", name) in table]
    probabilities = table[[column(model, "probability", name) for name in names]].astype(float).fillna(0).to_numpy()
    order = np.argsort(-probabilities, axis=1, kind="stable")[:, :_MOST_CLASSES]
    percents = (100 * np.take_along_axis(probabilities, order, axis=1)).round().astype(int)
    return Likeliest(names, classes=list(order.T), percents=list(percents.T))


def verdicts_of(calls: pd.DataFrame, truth: pd.DataFrame, task: Task) -> Coded:
    """`truth` has `status` and `label` for the rows of `calls`; for images, also their `patient_status`.

    `calls` may mark rows as `incomplete`, as `unfamiliar`, or as having their boxes `elsewhere`.
    """
    status = truth["status"]
    unboxed = is_unboxed(status)
    if "patient_status" in truth:
        unboxed |= ~is_known(status) & is_unboxed(truth["patient_status"])
    cells = calls[["result", "tone", "classes"]].assign(
        incomplete=calls.get("incomplete", False),
        unfamiliar=calls.get("unfamiliar", False),
        elsewhere=calls.get("elsewhere", False),
        label=truth["label"],
        ill=has_finding(status),
        known=is_known(status) & (status != ""),
        unboxed=unboxed & task.has_boxes,
    )
    return Coded.of(cells, partial(_verdict, task))


def _verdict(
    task: Task,
    *,
    result: str,
    tone: str,
    classes: str,
    incomplete: bool,
    unfamiliar: bool,
    elsewhere: bool,
    label: str,
    ill: bool,
    known: bool,
    unboxed: bool,
) -> Verdict:
    outcomes: list[str] = []
    if known and tone == Tone.FINDING:
        outcomes += _flagged_outcomes(task, ill, set(_classes(classes)), set(_classes(label)))
    elif known and ill and tone != Tone.UNDECIDED:
        outcomes.append(Outcome.MISS)
    elif known and tone == Tone.CLEAR:
        outcomes.append(Outcome.CORRECT_NEGATIVE)
    if elsewhere and Outcome.HIT in outcomes:
        outcomes.append(_ELSEWHERE)
    if unboxed:
        outcomes.append(UNBOXED)
    results = [result, "incomplete"] if incomplete and tone == Tone.FINDING else [result]
    if unfamiliar:
        results.append(UNFAMILIAR)
    return Verdict(results, Tone(tone), _classes(classes), outcomes)


def _flagged_outcomes(task: Task, ill: bool, called: set[str], true: set[str]) -> list[Outcome]:
    if not ill:
        return [Outcome.FALSE_ALARM]
    # Where classes exclude each other a model names one, though a patient's images may show several.
    right = called <= true if task.exclusive else called == true
    if right or not (task.classes and called and true):
        return [Outcome.HIT]
    return [Outcome.HIT, Outcome.WRONG_CLASS] if task.has_any else [Outcome.WRONG_CLASS]


def with_outcome(verdicts: Coded, outcome: Outcome) -> np.ndarray:
    """A mask over the rows."""
    return np.array([outcome in verdict.outcomes for verdict in verdicts.values], bool)[verdicts.codes]
