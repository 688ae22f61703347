"""`detect compare`."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from data_tools.console import say, show_table
from data_tools.dataset.folder import Dataset
from data_tools.dataset.seen import seen_images
from data_tools.errors import UserError, some
from data_tools.results import Kind, output_folder
from data_tools.tables import write_table
from detect.config import Overrides, make_config
from detect.evaluation.comparison import Comparison, Source, run_comparison, subgroup_values
from detect.evaluation.external import read_predictions
from detect.evaluation.measure import Cohort, decide
from detect.evaluation.operating import Evidence, OperatingPoints
from detect.evaluation.tables import Predictions
from detect.inference.scoring import CachedImages, score_rows
from detect.report.comparison import REPORT_FILES, write_comparison_report
from detect.report.page import PAGE_MARK
from detect.report.summary import summary_table
from detect.run import Run

_TABLES = ["metrics", "differences", "baseline", "subgroups", "out_of_fold"]
_RESULTS = Kind(
    "compare",
    (*(f"{name}.csv" for name in _TABLES), "predictions/**/images.csv", "predictions/**/boxes.csv", *REPORT_FILES),
    "report.html",
    PAGE_MARK,
)
_SETTINGS = ("threshold", "loose_iou", "resamples", "device", "precision")


def compare(
    runs: str | Path | Sequence[str | Path] = (),
    out: str | Path = "results",
    *,
    dataset: str | Path | None = None,
    predictions: Mapping[str, str | Path] | Sequence[str] = (),
    threshold: str | float | None = None,
    subgroup: str | Sequence[str] = (),
    set: Overrides = (),
    overwrite: bool = False,
) -> Comparison:
    """Score runs and other tools' predictions on the test split, or runs on all of another dataset."""
    loaded = [Run.load(path) for path in ([runs] if isinstance(runs, str | Path) else runs)]
    others = _other_tools(predictions)
    if not loaded and not (others and dataset):
        raise UserError("Nothing to compare. Give a RUN, or --predictions NAME=PATH with --dataset.")
    data = Dataset.load(dataset) if dataset else loaded[0].dataset()
    asked = make_config(None, None, set, threshold=threshold).given()
    if fixed := [name for name in asked if name not in _SETTINGS]:
        raise UserError(f"--set {fixed[0]} cannot change a trained run. `compare` takes {', '.join(_SETTINGS)}.")
    config = make_config(loaded[0].description.config.given() if loaded else data.settings, None, asked)

    foreign = [run for run in loaded if run.description.fingerprint != data.fingerprint]
    if foreign and (not dataset or others or len(foreign) < len(loaded)):
        raise UserError(
            f"{foreign[0].path} was not trained on {data.path}, so it would be scored on other images than the "
            "rest. Compare runs of one dataset, or give only runs and a --dataset that none of them has seen."
        )
    for run in foreign:
        _check_external(run, data, loaded[0])
    rows = np.arange(len(data.images)) if foreign else data.rows("test")
    if not (data.images["status"].iloc[rows] != "unknown").any():
        raise UserError(f"{data.path} has no labelled test image. Prepare it with a test split.")
    cohort = Cohort.of(data, rows, loaded[0].description.task if loaded else data.task, config.resamples)
    columns = [subgroup] if isinstance(subgroup, str) else subgroup
    subgroups = {name: subgroup_values(cohort.images, name) for name in columns}

    names = _names(loaded, list(others))
    with output_folder(Path(out), _RESULTS, overwrite, others.values()) as staging:
        sources = []
        for name, run in zip(names, loaded, strict=False):
            val, test = _score(run, data, rows, bool(foreign), asked.get("device"), asked.get("precision"))
            description = run.description
            recipe = repr(
                [description.config.model_copy(update={"seed": 0}), description.plan, description.fingerprint]
            )
            prefix = f"{name}/" if len(names) > 1 else ""
            operating = run.operating(asked.get("threshold"))
            sources.append(
                Source(
                    name, prefix, operating, val, test, recipe, description.config.seed, bool(description.config.folds)
                )
            )
        for name, path in others.items():
            found = read_predictions(path, data)
            operating = OperatingPoints.fit(Evidence.gather(data, found["val"]), data.task, config.threshold)
            sources.append(Source(name, f"{name}/", operating, found["val"], found["test"]))

        comparison = run_comparison(data, cohort, sources, config.loose_iou, subgroups)
        for name in _TABLES:
            if len(table := getattr(comparison, name)):
                write_table(staging / f"{name}.csv", table)
        for source, measured in zip(sources, comparison.measured, strict=True):
            folder = staging / "predictions" / (source.name if len(sources) > 1 else "")
            measured.predictions.save(folder / "test")
            if source.val is not None:
                decide(source.val, source.operating, cohort.task).save(folder / "val")
        write_comparison_report(staging, comparison, data, loaded, config)

    for level in ("box", "image", "patient"):
        summary = summary_table(comparison.metrics, level, comparison.baseline, brief=True)
        if summary.rows:
            show_table(f"{level.capitalize()} level, with 95% intervals", summary.header, summary.rows)
    say(f"{comparison.verdict}\nLook at {Path(out) / 'report.html'}.")
    return comparison


def _other_tools(predictions: Mapping[str, str | Path] | Sequence[str]) -> dict[str, Path]:
    pairs = (
        list(predictions.items()) if isinstance(predictions, Mapping) else [t.partition("=")[::2] for t in predictions]
    )
    for name, path in pairs:
        if not path or not re.fullmatch(r"\w[\w.@+ -]*", name) or [other for other, _ in pairs].count(name) > 1:
            raise UserError(f"--predictions {name}: write NAME=PATH, each with its own name of letters and digits.")
    return {name: Path(path) for name, path in pairs}


def _names(runs: list[Run], taken: list[str]) -> list[str]:
    names: list[str] = []
    for run in runs:
        name = run.path.resolve().name
        while name in [*names, *taken, "pooled"]:
            name += f"-{len(names) + 1}"
        names.append(name)
    return names + taken


def _check_external(run: Run, dataset: Dataset, first: Run) -> None:
    seen = seen_images(run.path, dataset)
    if len(seen):
        raise UserError(
            f"{dataset.path} is not the dataset of {run.path} as it was trained, yet {len(seen):,} of its images were "
            f"trained or validated on: {some(seen, 3)}. Remove them for an external validation; if the dataset "
            "has changed since training, train again."
        )
    task = run.description.task
    if task != first.description.task:
        raise UserError(f"{run.path} and {first.path} predict different classes. Compare them one at a time.")
    known = [*task.findings, task.negative]
    named = dataset.images["status"].isin(["boxed", "positive"]).any()
    if named and (unknown := [name for name in dataset.task.findings if name not in known]):
        raise UserError(
            f"{dataset.path} has the classes {some(unknown)}, and {run.path} knows {some(task.findings, 20)}. Prepare "
            "it with the same names: --set class_names.THEIRS=OURS, or --set finding=NAME where labels name none."
        )


def _score(
    run: Run, dataset: Dataset, rows: np.ndarray, external: bool, device: str | None, precision: str | None
) -> tuple[Predictions | None, Predictions]:
    from detect.inference.torch_engine import TorchEngine  # saved predictions are compared without torch

    description = run.description

    def scored(selected: np.ndarray, label: str, fold: int | None = None) -> Predictions:
        source = CachedImages(dataset, description.preprocessing, description.plan.slices, selected)
        engine = TorchEngine.load(run, fold=fold, device=device, precision=precision)
        return score_rows(engine, source, selected, description.task, f"Scoring {label}")

    if external:
        if description.plan.slices == 3 and (dataset.images["series"] == "").any():
            raise UserError(f"{run.path} reads neighbouring slices, and the images of {dataset.path} have no order.")
        return None, scored(rows, "every image")
    if description.config.folds:
        fold = run.fold_of_rows()
        parts = [scored(np.flatnonzero(fold == n), f"fold {n + 1}", n) for n in range(description.config.folds)]
        return Predictions.join(parts), scored(rows, "test")
    return scored(dataset.rows("val"), "validation"), scored(rows, "test")
