"""Measuring several sources of predictions on one cohort."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.task import Task
from detect.evaluation.cohort import Cohort
from detect.evaluation.endpoint import EndpointPoints
from detect.evaluation.evidence import Evidence
from detect.evaluation.intervals import OverSeeds, Uncertain
from detect.evaluation.measure import Key, Measured, Results, baselines, measure, metric_table
from detect.evaluation.operating import OperatingPoints
from detect.evaluation.question import ENDPOINT, Question
from detect.evaluation.subgroups import Division
from detect.evaluation.tables import Predictions
from detect.evaluation.verdict import NO_QUESTION, NO_RIVAL, Patients, lone_result, verdict

POOLED = "pooled"  # the name of the mean over seeds
_PAIRS = [("detector", "classifier"), ("fused", "detector"), ("fused", "classifier")]
_OF_CASES = ("auroc", "average_precision", "sensitivity", "specificity", "f1")
_COMPARED = (
    *_OF_CASES,
    *(f"{name}:{ENDPOINT}" for name in _OF_CASES),
    *("macro_auroc", "ap", "ap50", "froc", "lesion_froc"),
)

Numbers = dict[tuple[str, str, str], Uncertain]  # as Results, with differences and means over seeds too


@dataclass(frozen=True)
class Source:
    name: str
    prefix: str  # of its models' names: "NAME/", or nothing for a lone run
    task: Task  # the classes that it is scored on
    operating: OperatingPoints
    val: Predictions | None  # what its thresholds were set on; None on an external dataset
    test: Predictions
    recipe: str | None = None  # runs with the same recipe differ in their seed alone
    seed: int = 0
    out_of_fold: Predictions | None = None  # each image scored by the fold that held it out
    endpoint: EndpointPoints | None = None

    def measure(self, cohort: Cohort, loose_iou: float, boxes: bool = True) -> Measured:
        predictions = self.test if boxes else Predictions(self.test.images, None)
        return measure(replace(cohort, task=self.task), predictions, self.operating, loose_iou, self.endpoint)


@dataclass(frozen=True)
class Comparison:
    verdict: str
    metrics: pd.DataFrame
    differences: pd.DataFrame
    sources: list[Source]
    measured: list[Measured]
    question: Question
    baseline: pd.DataFrame = field(default_factory=pd.DataFrame)
    subgroups: pd.DataFrame = field(default_factory=pd.DataFrame)
    out_of_fold: pd.DataFrame = field(default_factory=lambda: metric_table({}))
    out_of_fold_differences: pd.DataFrame = field(default_factory=lambda: metric_table({}, p_values=True))
    out_of_fold_verdict: str = ""

    @property
    def models(self) -> set[str]:
        """The kinds that any source has."""
        return {model for measured in self.measured for model in measured.predictions.models}

    @property
    def subgroup_columns(self) -> list[str]:
        return list(self.subgroups["column"].unique()) if len(self.subgroups) else []


def run_comparison(
    dataset: Dataset,
    cohort: Cohort,
    sources: list[Source],
    loose_iou: float,
    subgroups: Sequence[Division],
    question: Question,
) -> Comparison:
    comparison = replace(
        _compared(cohort, sources, loose_iou, question),
        baseline=metric_table(baselines(cohort, question.endpoint)),
        subgroups=_subgroup_table(cohort, sources, subgroups, loose_iou),
    )
    folded = []
    for rows, alike in _out_of_fold_sources(dataset, sources).items():
        held_out = Cohort.of(dataset, np.array(rows), cohort.task, cohort.resamples.draws)
        folded.append(_compared(held_out, alike, loose_iou, question, subject="For the models of the folds"))
    if not folded:
        return comparison
    return replace(
        comparison,
        out_of_fold=pd.concat([part.metrics for part in folded], ignore_index=True),
        out_of_fold_differences=pd.concat([part.differences for part in folded], ignore_index=True),
        out_of_fold_verdict=f"Out of fold: {folded[0].verdict}".removesuffix(f" {NO_RIVAL}"),
    )


def _compared(
    cohort: Cohort, sources: list[Source], loose_iou: float, question: Question, subject: str = ""
) -> Comparison:
    measured = [source.measure(cohort, loose_iou) for source in sources]
    results: Results = {}
    for source, found in zip(sources, measured, strict=True):
        results |= _named(found.results, source.prefix)
    gaps = _differences(results, _pairs(sources, measured[0].predictions.models))

    by_seed = _seeds_of_first(sources, measured)
    means = _over_seeds(by_seed)
    mean_gaps = _over_seeds([_differences(of_seed, _PAIRS) for of_seed in by_seed])
    patients = Patients.of(cohort, question)
    pooled_primary = mean_gaps.get(Key(f"{POOLED}/detector minus classifier", question.level, question.metric("auroc")))
    if pooled_primary is not None:
        sentence = verdict(pooled_primary, question, patients, seeds=len(by_seed))
    elif pair := _primary_pair(results, question):
        detector, classifier = pair
        primary = results[detector] - results[classifier]
        gaps[Key(f"{detector.model} minus {classifier.model}", detector.level, detector.metric)] = primary
        sentence = verdict(primary, question, patients, subject=subject)
        if len(sources) > 1:
            sentence = f"{detector.model} against {classifier.model}: {sentence}"
    else:
        sentence = _without_rival({**means, **results}, question)
    return Comparison(
        verdict=sentence,
        metrics=metric_table({**results, **means}),
        differences=metric_table(gaps | mean_gaps, p_values=True),
        sources=sources,
        measured=measured,
        question=question,
    )


def _without_rival(numbers: Numbers, question: Question) -> str:
    """The primary AUROC of the first model that has one."""
    if not question.defined:
        return NO_QUESTION
    for (model, level, metric), auroc in numbers.items():
        if (level, metric) == (question.level, question.metric("auroc")):
            return lone_result(model, auroc, question)
    return NO_RIVAL


def _named(results: Results, prefix: str) -> Results:
    return {Key(prefix + model, level, metric): found for (model, level, metric), found in results.items()}


def _pairs(sources: Sequence[Source], models: list[str]) -> list[tuple[str, str]]:
    """The models of each source with each other, and those of the first with their like in the rest."""
    first, *rest = sources
    within = [(source.prefix + one, source.prefix + other) for source in sources for one, other in _PAIRS]
    across = [(first.prefix + model, source.prefix + model) for source in rest for model in models]
    return within + across


def _differences(results: Results, pairs: Sequence[tuple[str, str]]) -> Numbers:
    return {
        Key(f"{first} minus {second}", level, metric): estimate - results[second, level, metric]
        for first, second in pairs
        for (model, level, metric), estimate in results.items()
        if model == first and metric in _COMPARED and (second, level, metric) in results
    }


def _seeds_of_first(sources: Sequence[Source], measured: Sequence[Measured]) -> list[Results]:
    """The results of the runs that share the first one's recipe, each seed once."""
    recipe = sources[0].recipe
    pairs = zip(sources, measured, strict=True)
    return list({source.seed: found.results for source, found in pairs if recipe and source.recipe == recipe}.values())


def _over_seeds(by_seed: Sequence[Mapping[tuple[str, str, str], Uncertain]]) -> Numbers:
    if len(by_seed) < 2:
        return {}
    return {
        Key(f"{POOLED}/{model}", level, metric): OverSeeds.of([of_seed[model, level, metric] for of_seed in by_seed])
        for model, level, metric in by_seed[0]
        if all((model, level, metric) in of_seed for of_seed in by_seed)
    }


def _primary_pair(results: Results, question: Question) -> tuple[Key, Key] | None:
    """A detector's and a classifier's AUROC: within the first source that has both; else across two."""
    aurocs = [Key(*key) for key in results if key[1:] == (question.level, question.metric("auroc"))]
    detectors = [key for key in aurocs if key.model.endswith("detector")]
    classifiers = [key for key in aurocs if key.model.endswith("classifier")]
    pairs = list(product(detectors, classifiers))
    within = [
        (one, other)
        for one, other in pairs
        if one.model.removesuffix("detector") == other.model.removesuffix("classifier")
    ]
    return next(iter(within or pairs), None)


def _subgroup_table(
    cohort: Cohort, sources: Sequence[Source], divisions: Sequence[Division], loose_iou: float
) -> pd.DataFrame:
    tables = []
    for division in divisions:
        for value in division.subgroups:
            part = cohort.part((division.values == value).to_numpy())
            about = {"column": division.name, "subgroup": value}
            about_size = {"images": len(part.images), "patients": len(part.patients)}
            for source in sources:
                results = source.measure(part, loose_iou, boxes=division.asked).results
                tables.append(metric_table(_named(results, source.prefix)).assign(**about, **about_size))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def _out_of_fold_sources(dataset: Dataset, sources: Sequence[Source]) -> dict[tuple[int, ...], list[Source]]:
    """The runs with folds, as sources whose test is their out-of-fold scores, by the dataset's rows that those are."""
    by_rows: dict[tuple[int, ...], list[Source]] = {}
    for source in sources:
        if source.out_of_fold is None:
            continue
        # Single models spread their scores more widely than their average, so they get their own thresholds.
        evidence = Evidence.gather(dataset, source.out_of_fold, source.task)
        operating = OperatingPoints.fit(evidence, source.task, source.operating.rule, source.operating.poolings)
        endpoint = source.endpoint and EndpointPoints.fit(source.endpoint.endpoint, evidence, operating)
        rows = np.flatnonzero(dataset.images["image_id"].isin(source.out_of_fold.images["image_id"]))
        held_out = replace(source, operating=operating, endpoint=endpoint, test=source.out_of_fold)
        by_rows.setdefault(tuple(rows.tolist()), []).append(held_out)
    return by_rows
