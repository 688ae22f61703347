"""The methods of a comparison, and the like passages of a model card. They say only what datasets and runs record."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from data_tools.dataset.build import PATIENTS_LEFT_OUT
from data_tools.dataset.folder import Dataset, describe
from data_tools.dataset.shortcuts import Shortcut
from data_tools.errors import UserError
from data_tools.status import Status
from data_tools.task import Task
from detect.config import Config
from detect.evaluation import challenge
from detect.evaluation.comparison import POOLED, Comparison
from detect.evaluation.linking import LINK_IOU
from detect.evaluation.question import Endpoint, Question, default_level
from detect.evaluation.tables import TITLES
from detect.report.documents import Passage
from detect.report.flow import EXCLUSIONS, Flow
from detect.report.page import counted
from detect.run import Run

_DIGITS = 3
# Notes that other sentences tell, or that are about files which hold neither images nor labels.
_TOLD_ELSEWHERE = re.compile(rf"splits|other files|label files|masks skipped|{PATIENTS_LEFT_OUT}")


def _threshold_text(threshold: float) -> str:
    """With enough digits that 0.99997 does not read as 1."""
    nines = int(-math.log10(1 - threshold)) if 0 < threshold < 1 else 0
    return f"{threshold:.{_DIGITS + nines}g}"


def _listed(items: Sequence[object]) -> str:
    *first, last = map(str, items)
    return f"{', '.join(first)} and {last}" if first else last


def _span(values: Sequence[float], style: str) -> str:
    return " to ".join(dict.fromkeys(format(value, style) for value in (min(values), max(values))))


def _guesses(runs: Sequence[Run], model: str) -> pd.DataFrame:
    """The counts of guessed labels in use at each kept checkpoint of a model. Empty if there were none."""
    kept = []
    for run in runs:
        rows = run.history.query("model == @model and best == 1")
        kept.append(rows.groupby("fold").tail(1) if "fold" in rows else rows.tail(1))
    counts = pd.concat(kept).reindex(columns=["guessed_positives", "guessed_negatives", "guessed_patients"]).fillna(0)
    return counts if counts.to_numpy().any() else counts[:0]


def _is_averaged(history: pd.DataFrame, model: str) -> bool:
    """Whether a kept checkpoint of the model is a mean of weights."""
    return "averaged" in history and bool(len(history.query("model == @model and best == 1 and averaged == 1")))


# No value can hold a line break, so none can start a paragraph or a heading.
_TEXTS = Environment(
    loader=PackageLoader("detect.report"),
    undefined=StrictUndefined,
    trim_blocks=True,
    finalize=lambda value: re.sub(r"\s+", " ", str(value)),
)
_TEXTS.globals.update(counted=counted, guesses=_guesses, TITLES=TITLES)
_TEXTS.tests.update(averaged=_is_averaged)
_TEXTS.filters.update(n="{:,}".format, g="{:g}".format, threshold=_threshold_text, listed=_listed, span=_span)
_TEXTS.filters.update(percent=lambda share, digits=0: f"{share:.{digits}%}")


def passages(template: str, **values: Any) -> list[Passage]:
    """From a template in which a line of `# ` starts a heading, and a line of `¶` a paragraph."""
    _, *parts = re.split(r"^# ", _TEXTS.get_template(template).render(**values), flags=re.MULTILINE)
    found = []
    for part in parts:
        heading, _, text = part.partition("\n")
        paragraphs = [" ".join(block.split()) for block in re.split(r"^¶$", text, flags=re.MULTILINE)]
        found.append(Passage(heading.strip(), [paragraph for paragraph in paragraphs if paragraph]))
    return found


def methods(
    comparison: Comparison,
    dataset: Dataset,
    runs: Sequence[Run],
    config: Config,
    flow: Flow,
    notes: pd.DataFrame,
    shortcuts: Sequence[Shortcut],
) -> list[Passage]:
    cohort = comparison.measured[0].cohort
    by_recipe: dict[str | None, dict[str, Run]] = {}
    for run, source in zip(runs, comparison.sources, strict=False):
        by_recipe.setdefault(source.recipe, {})[source.name] = run
    return passages(
        "methods.jinja",
        flow=flow,
        shortcuts=shortcuts,
        question=comparison.question,
        when_chosen=when_chosen(comparison, dataset, runs),
        prepared=dataset.settings,
        by_image=dataset.settings.get("group") == "image",
        noted=set(notes["what"]),
        splits_are_noted=describe(dataset.path)["format"] > 1,
        adjustments=_adjustments(notes),
        scored=cohort.images["status"].value_counts().reindex(list(Status), fill_value=0).to_dict(),
        ignored=int(cohort.ignored["image_id"].isin(cohort.images["image_id"]).sum()),
        task=cohort.task,
        untaught=[name for name in dataset.task.findings if name not in [*cohort.task.findings, cohort.task.negative]],
        untaught_of_patients=[name for name in dataset.task.patient_classes if name not in cohort.task.patient_classes],
        of_challenge=(comparison.metrics["metric"] == challenge.METRIC).any(),
        all_runs=runs,
        recipes=list(by_recipe.values()),
        sources=comparison.sources,
        tools=[source.name for source in comparison.sources[len(runs) :]],
        models=comparison.models,
        has_boxes=any(measured.matches for measured in comparison.measured),
        lesions=next((measured.lesions for measured in comparison.measured if measured.lesions), None),
        subgroups=comparison.subgroup_columns,
        pooled=comparison.metrics["model"].str.startswith(f"{POOLED}/").any(),
        out_of_fold=not comparison.out_of_fold.empty,
        link_iou=LINK_IOU,
        settings=config,
    )


def when_chosen(comparison: Comparison, dataset: Dataset, runs: Sequence[Run]) -> str:
    """Whether the question was fixed before its results could be known, as a sentence."""
    question = comparison.question
    cohort = comparison.measured[0].cohort
    usual_level = default_level(cohort.images, cohort.patients)
    plans = [run.description.config.given() for run in runs] or [dataset.settings]
    planned = [_planned(plan, question.task, usual_level) for plan in plans]
    if all(found == question for found in planned):
        if not any(plan.get("endpoint") or plan.get("level") for plan in plans):
            return "It is the software's default" + (", and so was fixed before training." if runs else ".")
        return "It was fixed before training." if runs else "It was fixed when the dataset was prepared."
    sentence = "It was chosen after training" if runs else "It was chosen at the time of analysis"
    others = {str(found) for found in planned if found and found != question and found.defined}
    return f"{sentence}, in place of {_listed(sorted(others))}." if others else f"{sentence}."


def _planned(settings: dict[str, Any], task: Task, usual_level: str) -> Question | None:
    with suppress(UserError):
        return Question(task, Endpoint.parse(settings.get("endpoint"), task), settings.get("level") or usual_level)
    return None


def _adjustments(notes: pd.DataFrame) -> list[str]:
    """What `prepare` did to the labels, without its advice to the user."""
    found = []
    for (what, reason), count in notes.groupby(["what", "reason"], sort=False).size().items():
        if what not in EXCLUSIONS and not _TOLD_ELSEWHERE.search(what):
            why = "" if "--" in reason else f" ({reason.partition(';')[0]})"
            found.append(f"{what}, {count:,}{why}")
    return found
