"""Every mistake and every disagreement of a comparison, as lists of the viewer."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.pixels.preprocessing import Preprocessing
from data_tools.task import column
from detect.evaluation.comparison import Comparison, Source
from detect.evaluation.measure import Measured
from detect.evaluation.question import ENDPOINT, Question
from detect.report.page import Link, Table
from detect.report.viewer.content import (
    Boxes,
    Coded,
    Content,
    Level,
    Opinion,
    Reading,
    Rows,
    Worklist,
    address_name,
    in_reading_order,
    layout_of,
)
from detect.report.viewer.embedding import Embedded, Limits, context_rows, embed, taking_turns
from detect.report.viewer.readings import (
    Outcome,
    calls_of,
    facts_of,
    reading_of,
    verdicts_of,
    with_outcome,
)
from detect.report.viewer.stops import finding_rows, opening_rows

# Mail servers commonly take 20 to 25 MB, and mail makes a file a third larger.
LIMITS = Limits(megabytes=12, images=1000, megapixels=1500)
_KINDS = {Outcome.MISS: "misses", Outcome.FALSE_ALARM: "false alarms", Outcome.WRONG_CLASS: "wrong classes"}
_WRONG_BOXES = "hits with a missed or false box"


@dataclass(frozen=True)
class Mistakes:
    content: Content
    embedded: Embedded
    by_model: Table  # of links to the lists
    disagreements: Table


@dataclass(frozen=True)
class _Model:
    """One model of one source, over the rows of the page."""

    name: str
    kind: str  # detector, classifier or fused
    source: str
    readings: dict[Level, Reading]
    calls: dict[Level, pd.DataFrame]
    opinion: Opinion
    boxes: pd.DataFrame | None  # those that pass the threshold
    wrong_boxes: np.ndarray | None  # missed and false ones, on each image
    endpoint: dict[Level, pd.DataFrame]  # its columns, if there is one

    @property
    def has_own_calls(self) -> bool:
        """Another tool may have given a score for the endpoint alone."""
        return not np.isnan(self.readings["images"].scores).all()


def find_mistakes(comparison: Comparison, dataset: Dataset, preprocessing: Preprocessing) -> Mistakes:
    cohort = comparison.measured[0].cohort
    ordered = in_reading_order(cohort.images)
    patients = cohort.patients
    images = ordered.reset_index(drop=True)
    images["patient_status"] = images["group"].map(patients.set_index("group")["status"])

    models: list[_Model] = []
    for source, measured in zip(comparison.sources, comparison.measured, strict=True):
        for kind in measured.predictions.models:
            models.append(_model(kind, source, measured, images, ordered.index.to_numpy(), len(models)))
    levels: list[Level] = ["images", "patients"] if len(patients) < len(images) else ["images"]
    by_model = {
        model.name: _endpoint_mistakes(model, comparison.question, images, patients) | _mistakes_of(model, levels)
        for model in models
    }
    rivals = [(one, other) for one, other in _rivals(models) if one.has_own_calls and other.has_own_calls]
    disagreements = [_disagreements(one, other, level) for one, other in rivals for level in levels]
    lists = [found for kinds in by_model.values() for found in kinds.values()] + disagreements
    lists = [found for found in lists if len(found.rows)]
    everyone = _worklist("All patients", "patients", _by(-models[0].readings["patients"].scores), models[0])

    layout = layout_of(images, patients, whole=True)
    listed = taking_turns([_images_of(found, models) for found in lists])
    embedded = embed(dataset, images, preprocessing, LIMITS, listed, context_rows(listed, layout))
    content = Content(
        images=Rows(images["image_id"].tolist(), facts_of(images, cohort.task), _readings(models, "images")),
        patients=Rows(patients["group"].tolist(), facts_of(patients, cohort.task), _readings(models, "patients")),
        layout=layout,
        pictures=embedded.pictures,
        true_boxes=Boxes.of(cohort.boxes, images["image_id"]),
        lists=[*lists, everyone],
        boxes={model.name: Boxes.of(model.boxes, images["image_id"]) for model in models if model.boxes is not None},
        opinions=[model.opinion for model in models],
    )
    pairs = Table(["Models", "Disagreements"], [[found.title, _link(found)] for found in disagreements])
    return Mistakes(content, embedded, _link_table(by_model), pairs)


def _readings(models: list[_Model], level: Level) -> list[Reading]:
    return [model.readings[level] for model in models]


def _model(
    kind: str, source: Source, measured: Measured, images: pd.DataFrame, order: np.ndarray, number: int
) -> _Model:
    """`order` is the cohort's row for each of `images`."""
    task = measured.cohort.task
    of_images = measured.predictions.images.iloc[order].reset_index(drop=True)
    of_patients = pd.DataFrame(measured.columns["patient"])
    of_endpoint = [name for name in of_images if source.endpoint and name.partition(":")[2] == ENDPOINT]
    endpoint: dict[Level, pd.DataFrame] = {"images": of_images[of_endpoint], "patients": of_patients[of_endpoint]}
    of_images = of_images.drop(columns=of_endpoint)
    of_patients = of_patients.drop(columns=of_endpoint)
    readings: dict[Level, Reading] = {
        "images": reading_of(of_images, kind, measured.operating, task, "image", source.prefix),
        "patients": reading_of(of_patients, kind, measured.operating, task, "patient", source.prefix),
    }
    calls: dict[Level, pd.DataFrame] = {
        "images": calls_of(of_images, kind, task),
        "patients": calls_of(of_patients, kind, task),
    }
    patients = measured.cohort.patients
    patient_verdicts = verdicts_of(calls["patients"], patients, task)
    opinion = Opinion(
        reading=number,
        images=verdicts_of(calls["images"], images, task),
        patients=patient_verdicts,
        basis=f"Results in this list: {source.prefix}{kind}",
        detector=f"{source.prefix}detector" if measured.matches else "",
        findings=finding_rows(images, calls["images"]["tone"], readings["images"].scores),
        openings=opening_rows(images, patients, patient_verdicts, readings["images"].scores),
    )
    boxes = None
    wrong_boxes = None
    found = measured.predictions.boxes
    if kind == "detector" and measured.matches and found is not None:
        boxes = found[found["score"] >= measured.operating.box_threshold()]
        wrong_boxes = _wrong_boxes(measured)[order]
    return _Model(
        name=source.prefix + kind,
        kind=kind,
        source=source.name,
        readings=readings,
        calls=calls,
        opinion=opinion,
        boxes=boxes,
        wrong_boxes=wrong_boxes,
        endpoint=endpoint,
    )


def _wrong_boxes(measured: Measured) -> np.ndarray:
    """For each image of the cohort, how many boxes count against recall or precision."""
    matches = measured.matches
    assert matches is not None
    count = len(measured.cohort.images)
    shown = (matches.found["score"] >= measured.operating.box_threshold()).to_numpy()
    rows = matches.found["row"].to_numpy()
    hits = np.bincount(rows[shown & matches.hit], minlength=count)
    missed = np.bincount(matches.true["row"], minlength=count) - hits
    false = np.bincount(rows[shown & matches.false], minlength=count)
    return missed + false


def _by(keys: np.ndarray, chosen: np.ndarray | None = None) -> np.ndarray:
    """The chosen rows, lowest key first."""
    rows = np.arange(len(keys)) if chosen is None else np.flatnonzero(chosen)
    return rows[np.argsort(keys[rows], kind="stable")]


def _mistakes_of(model: _Model, levels: list[Level]) -> dict[str, Worklist]:
    """By what they are called. The worst come first."""
    lists = {}

    def add(what: str, level: Level, rows: np.ndarray) -> None:
        lists[what] = _worklist(f"{model.name}: {what}", level, rows, model)

    for level in levels if model.has_own_calls else ():
        scores = model.readings[level].scores
        verdicts = model.opinion.images if level == "images" else model.opinion.patients
        for outcome, plural in _KINDS.items():
            rows = _by(scores if outcome == Outcome.MISS else -scores, with_outcome(verdicts, outcome))
            add(plural if level == "images" else f"{plural} (patients)", level, rows)
        if level == "images" and model.wrong_boxes is not None:
            # Misses and false alarms have lists of their own.
            add(_WRONG_BOXES, level, _by(-scores, (model.wrong_boxes > 0) & with_outcome(verdicts, Outcome.HIT)))
    return lists


def _endpoint_mistakes(
    model: _Model, question: Question, images: pd.DataFrame, patients: pd.DataFrame
) -> dict[str, Worklist]:
    if not question.endpoint:
        return {}
    level: Level = "images" if question.level == "image" else "patients"
    truth = question.truth(images if level == "images" else patients)
    scores = model.endpoint[level][column(model.kind, "score", ENDPOINT)].to_numpy()
    flagged = model.endpoint[level][column(model.kind, "positive", ENDPOINT)].to_numpy() == 1
    rows = {"misses": _by(scores, (truth == 1) & ~flagged), "false alarms": _by(-scores, (truth == 0) & flagged)}
    unit = " (patients)" if level == "patients" else ""
    names = {kind: f"endpoint {kind}{unit}" for kind in rows}
    return {name: _worklist(f"{model.name}: {name}", level, rows[kind], model) for kind, name in names.items()}


def _worklist(title: str, level: Level, rows: np.ndarray, model: _Model) -> Worklist:
    return Worklist(address_name(title), title, level, rows, opinion=model.opinion.reading)


def _rivals(models: list[_Model]) -> list[tuple[_Model, _Model]]:
    """Detector and classifier within each source; and each other source's models, with the first's like them."""
    pairs = [
        (one, other)
        for one, other in combinations(models, 2)
        if one.source == other.source and "fused" not in (one.kind, other.kind)
    ]
    of_first = {model.kind: model for model in models if model.source == models[0].source}
    return pairs + [(of_first.get(other.kind, models[0]), other) for other in models[len(of_first) :]]


def _disagreements(one: _Model, other: _Model, level: Level) -> Worklist:
    """The widest gaps first. A model that names no class does not disagree with one that does."""
    first = one.calls[level]
    second = other.calls[level]
    both_name = (first["classes"] != "") & (second["classes"] != "")
    differ = (first["tone"] != second["tone"]) | both_name & (first["classes"] != second["classes"])
    gap = np.abs(one.readings[level].probabilities - other.readings[level].probabilities)
    rows = _by(-gap, differ.to_numpy())
    title = f"{one.name} against {other.name}" + (" (patients)" if level == "patients" else "")
    remarks = pd.DataFrame({"text": f"{other.name}: " + second["result"].iloc[rows], "warning": False})
    return replace(_worklist(title, level, rows, one), remarks=Coded.of(remarks))


def _images_of(worklist: Worklist, models: list[_Model]) -> np.ndarray:
    """The images that the entries of a list open at."""
    if worklist.level == "images":
        return worklist.rows
    return models[worklist.opinion or 0].opinion.openings[worklist.rows]


def _link(worklist: Worklist) -> Link | str:
    return Link(f"{len(worklist.rows):,}", {"list": worklist.name}) if len(worklist.rows) else "0"


def _link_table(by_model: dict[str, dict[str, Worklist]]) -> Table:
    """Models down, and across the kinds of mistake that any of them made."""
    made = [what for lists in by_model.values() for what, found in lists.items() if len(found.rows)]
    kinds = [what for what in dict.fromkeys(what for lists in by_model.values() for what in lists) if what in made]
    rows = [
        [model, *(_link(lists[what]) if what in lists else "" for what in kinds)] for model, lists in by_model.items()
    ]
    return Table(["Model", *(what.capitalize() for what in kinds)], rows if kinds else [])
