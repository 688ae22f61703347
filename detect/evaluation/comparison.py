"""Measuring several sources of predictions on one cohort."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.task import Task
from detect.evaluation.cohort import Cohort
from detect.evaluation.evidence import Evidence
from detect.evaluation.intervals import OverSeeds, Uncertain
from detect.evaluation.measure import Key, Measured, Results, always_positive, measure, metric_table
from detect.evaluation.operating import OperatingPoints
from detect.evaluation.tables import Predictions
from detect.evaluation.verdict import verdict

POOLED = "pooled"  # the name of the mean over seeds
_PAIRS = [("detector", "classifier"), ("fused", "detector"), ("fused", "classifier")]
_COMPARED = ("auroc", "average_precision", "sensitivity", "specificity", "f1", "macro_auroc", "ap", "ap50", "froc")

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

    def measure(self, cohort: Cohort, predictions: Predictions, loose_iou: float) -> Measured:
        return measure(replace(cohort, task=self.task), predictions, self.operating, loose_iou)


@dataclass(frozen=True)
class Comparison:
    verdict: str
    metrics: pd.DataFrame
    differences: pd.DataFrame
    baseline: pd.DataFrame
    subgroups: pd.DataFrame
    out_of_fold: pd.DataFrame
    sources: list[Source]
    measured: list[Measured]


def run_comparison(
    dataset: Dataset, cohort: Cohort, sources: list[Source], loose_iou: float, subgroups: dict[str, pd.Series]
) -> Comparison:
    measured = [source.measure(cohort, source.test, loose_iou) for source in sources]
    results: Results = {}
    for source, found in zip(sources, measured, strict=True):
        results |= _named(found.results, source.prefix)
    gaps = _differences(results, _pairs(sources, measured[0].predictions.models))

    by_seed = _seeds_of_first(sources, measured)
    means = _over_seeds(by_seed)
    mean_gaps = _over_seeds([_differences(of_seed, _PAIRS) for of_seed in by_seed])
    pooled_primary = mean_gaps.get(Key(f"{POOLED}/detector minus classifier", "image", "auroc"))
    if pooled_primary is None:
        sentence = _single_verdict(results, cohort, say_which=len(sources) > 1)
    else:
        sentence = verdict(pooled_primary, cohort, seeds=len(by_seed))
    return Comparison(
        verdict=sentence,
        metrics=metric_table({**results, **means}),
        differences=metric_table(gaps | mean_gaps, p_values=True),
        baseline=metric_table(always_positive(cohort)),
        subgroups=_subgroup_table(cohort, sources, subgroups, loose_iou),
        out_of_fold=_out_of_fold_table(dataset, cohort, sources, loose_iou),
        sources=sources,
        measured=measured,
    )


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


def _single_verdict(results: Results, cohort: Cohort, say_which: bool) -> str:
    """Within the first source that has both models; else across two."""
    aurocs = {model: found for (model, *what), found in results.items() if what == ["image", "auroc"]}
    derived = [name for name in aurocs if name.endswith("detector")]
    direct = [name for name in aurocs if name.endswith("classifier")]
    pairs = list(product(derived, direct))
    if not pairs:
        return verdict(None, cohort)
    within = [(one, other) for one, other in pairs if one.removesuffix("detector") == other.removesuffix("classifier")]
    detector, classifier = (within or pairs)[0]
    sentence = verdict(aurocs[detector] - aurocs[classifier], cohort)
    return f"{detector} against {classifier}: {sentence}" if say_which else sentence


def _subgroup_table(
    cohort: Cohort, sources: Sequence[Source], subgroups: dict[str, pd.Series], loose_iou: float
) -> pd.DataFrame:
    tables = []
    for name, values in subgroups.items():
        for value in sorted(values.unique()):
            part = cohort.part((values == value).to_numpy())
            about = {"column": name, "subgroup": value, "images": len(part.images), "patients": len(part.patients)}
            for source in sources:
                results = source.measure(part, source.test, loose_iou).results
                tables.append(metric_table(_named(results, source.prefix)).assign(**about))
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def _out_of_fold_table(dataset: Dataset, cohort: Cohort, sources: Sequence[Source], loose_iou: float) -> pd.DataFrame:
    results: Results = {}
    for source in sources:
        if source.out_of_fold is not None:
            rows = dataset.images["image_id"].isin(source.out_of_fold.images["image_id"]).to_numpy().nonzero()[0]
            held_out = Cohort.of(dataset, rows, source.task, cohort.resamples.draws)
            # Single models spread their scores more widely than their average, so they get their own thresholds.
            evidence = Evidence.gather(dataset, source.out_of_fold, source.task)
            operating = OperatingPoints.fit(evidence, source.task, source.operating.rule)
            results |= _named(measure(held_out, source.out_of_fold, operating, loose_iou).results, source.prefix)
    return metric_table(results)
