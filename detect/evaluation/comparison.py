"""Measuring several sources of predictions on one cohort."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError, some
from data_tools.tables import simplify
from detect.evaluation.measure import Cohort, Measured, Results, always_positive, measure, metric_table
from detect.evaluation.operating import OperatingPoints
from detect.evaluation.resampling import Estimate
from detect.evaluation.tables import Predictions
from detect.evaluation.verdict import differences, pool_seeds, verdict

_PAIRS = [("detector", "classifier"), ("fused", "detector"), ("fused", "classifier")]
_MOST_SUBGROUPS = 30


@dataclass(frozen=True)
class Source:
    name: str
    prefix: str  # of its models' names: "NAME/", or nothing for a lone run
    operating: OperatingPoints
    val: Predictions | None  # None on an external dataset
    test: Predictions
    recipe: str | None = None  # runs with the same recipe differ in their seed alone
    seed: int = 0
    out_of_fold: bool = False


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


def _named(results: Results, prefix: str) -> Results:
    return {(prefix + model, level, metric): found for (model, level, metric), found in results.items()}


def _pooled(sources: Sequence[Source], parts: Sequence[Results]) -> tuple[Results, int]:
    """The mean over the runs that share the first one's recipe, each seed once; nothing if there is one."""
    by_seed = {
        s.seed: part for s, part in zip(sources, parts, strict=True) if s.recipe and s.recipe == sources[0].recipe
    }
    if len(by_seed) < 2:
        return {}, 1
    return _named({key: pool_seeds([part[key] for part in by_seed.values()]) for key in parts[0]}, "pooled/"), len(
        by_seed
    )


def run_comparison(
    dataset: Dataset, cohort: Cohort, sources: list[Source], loose_iou: float, subgroups: dict[str, pd.Series]
) -> Comparison:
    measured = [measure(cohort, source.test, source.operating, loose_iou) for source in sources]
    results: Results = {}
    gaps: Results = {}
    for source, found in zip(sources, measured, strict=True):
        results |= _named(found.results, source.prefix)
        gaps |= differences(results, [(source.prefix + a, source.prefix + b) for a, b in _PAIRS])
    first = sources[0].prefix
    across = [(first + model, s.prefix + model) for s in sources[1:] for model in measured[0].predictions.models]
    gaps |= differences(results, across)

    means, seeds = _pooled(sources, [found.results for found in measured])
    mean_gaps, _ = _pooled(sources, [differences(found.results, _PAIRS) for found in measured])
    primary, prefix = _primary(results, mean_gaps)
    sentence = verdict(primary, cohort, seeds)
    if primary is not None and seeds == 1 and len(sources) > 1:
        sentence = f"{prefix}: {sentence}"

    parts = [
        metric_table(_named(measure(cohort.part(rows), s.test, s.operating, loose_iou).results, s.prefix)).assign(
            column=name, subgroup=value, images=rows.sum(), patients=cohort.images["group"][rows].nunique()
        )
        for name, values in subgroups.items()
        for value in sorted(values.unique())
        for rows in [(values == value).to_numpy()]
        for s in sources
    ]
    held_out: Results = {}
    for source in sources:
        if source.out_of_fold and source.val is not None:
            pool = Cohort.of(dataset, dataset.rows("train", "val"), cohort.task, cohort.resamples.weights.shape[1] - 1)
            held_out |= _named(measure(pool, source.val, source.operating, loose_iou).results, source.prefix)
    return Comparison(
        sentence,
        metric_table(results | means),
        metric_table(gaps | mean_gaps, p_values=True),
        metric_table(always_positive(cohort)),
        pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(),
        metric_table(held_out),
        sources,
        measured,
    )


def _primary(results: Results, mean_gaps: Results) -> tuple[Estimate | None, str]:
    """Pooled over seeds if it can be; else within the first source that has both models; else across two."""
    if (key := ("pooled/detector minus classifier", "image", "auroc")) in mean_gaps:
        return mean_gaps[key], "pooled"
    aurocs = {
        model: found for (model, level, metric), found in results.items() if (level, metric) == ("image", "auroc")
    }
    derived, direct = ([name for name in aurocs if name.endswith(kind)] for kind in ("detector", "classifier"))
    pairs = [(a, b) for a in derived for b in direct]
    pairs.sort(key=lambda pair: pair[0].rpartition("/")[0] != pair[1].rpartition("/")[0])
    return (aurocs[pairs[0][0]] - aurocs[pairs[0][1]], " against ".join(pairs[0])) if pairs else (None, "")


def subgroup_values(images: pd.DataFrame, name: str) -> pd.Series:
    """Each image's subgroup. A number with many values, such as age, is cut into quarters."""
    columns = {simplify(column): column for column in images}
    if simplify(name) not in columns:
        raise UserError(f"--subgroup {name}: the dataset has no such column. It has {some(images.columns, 40)}.")
    values = images[columns[simplify(name)]].astype(str)
    numeric = pd.to_numeric(values, errors="coerce")
    if values.nunique() > 8 and (np.isfinite(numeric) | (values == "")).all() and not values.str.match(r"0\d").any():
        by_quarter = numeric.groupby(pd.qcut(numeric, 4, labels=False, duplicates="drop"))
        low, high = (by_quarter.transform(end).map("{:g}".format) for end in ("min", "max"))
        values = (low + " to " + high).mask(numeric.isna(), "")
    if values.nunique() > _MOST_SUBGROUPS:
        raise UserError(f"--subgroup {name} has {values.nunique():,} values; the limit is {_MOST_SUBGROUPS}.")
    return values.mask(values == "", "(blank)")
