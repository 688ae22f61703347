"""`detect compare`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from data_tools.console import say, show_table
from data_tools.dataset.folder import Dataset
from data_tools.dataset.seen import seen_images
from data_tools.errors import UserError, some
from data_tools.results import PAGE_MARK, Kind, output_folder
from data_tools.status import has_finding, is_known
from data_tools.tables import write_table
from data_tools.task import Task
from detect.config import Overrides, make_config
from detect.evaluation.cohort import Cohort
from detect.evaluation.comparison import POOLED, Comparison, Source, run_comparison
from detect.evaluation.external import read_predictions
from detect.evaluation.measure import decide
from detect.evaluation.operating import Evidence, OperatingPoints
from detect.evaluation.subgroups import subgroup_values
from detect.evaluation.tables import Predictions
from detect.inference.scoring import CachedImages, score_rows
from detect.report.comparison import REPORT_FILES, write_comparison_report
from detect.report.summary import summary_table
from detect.run import Run

_TABLES = ["metrics", "differences", "baseline", "subgroups", "out_of_fold"]
_RESULTS = Kind(
    command="compare",
    patterns=(
        *(f"{name}.csv" for name in _TABLES),
        *map("/".join, product(("predictions", "predictions/*"), ("val", "test"), ("images.csv", "boxes.csv"))),
        *REPORT_FILES,
    ),
    marker="report.html",
    mark=PAGE_MARK,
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

    external = _is_external(loaded, data, only_runs=bool(dataset) and not others)
    rows = np.arange(len(data.images)) if external else data.rows("test")
    if not is_known(data.images["status"].iloc[rows]).any():
        raise UserError(f"{data.path} has no labelled test image. Prepare it with a test split.")
    task = loaded[0].description.task if loaded else data.task
    cohort = Cohort.of(data, rows, task, config.resamples)
    columns = [subgroup] if isinstance(subgroup, str) else subgroup
    subgroups = {name: subgroup_values(cohort.images, name) for name in columns}

    with output_folder(Path(out), _RESULTS, overwrite, others.values()) as staging:
        # A mistake in a file should not wait for the runs to be scored.
        tools = [_tool_source(name, path, data, task, config.threshold) for name, path in others.items()]
        scorer = _Scorer(data, external, asked.get("threshold"), asked.get("device"), asked.get("precision"))
        alone = len(loaded) + len(others) == 1
        names = _run_names(loaded, taken=list(others))
        sources = [scorer.source(run, name, alone) for run, name in zip(loaded, names, strict=True)] + tools
        comparison = run_comparison(data, cohort, sources, config.loose_iou, subgroups)
        _write_tables(staging, comparison)
        write_comparison_report(staging, comparison, data, loaded, config)

    for level in ("box", "image", "patient"):
        summary = summary_table(comparison.metrics, level, comparison.baseline, brief=True)
        if summary.rows:
            show_table(f"{level.capitalize()} level, with 95% intervals", summary.header, summary.rows)
    say(f"{comparison.verdict}\nLook at {Path(out) / 'report.html'}.")
    return comparison


def _write_tables(folder: Path, comparison: Comparison) -> None:
    for name in _TABLES:
        if len(table := getattr(comparison, name)):
            write_table(folder / f"{name}.csv", table)
    for source, measured in zip(comparison.sources, comparison.measured, strict=True):
        own = folder / "predictions" / (source.name if len(comparison.sources) > 1 else "")
        measured.predictions.save(own / "test")
        if source.val is not None:
            decide(source.val, source.operating, source.task).save(own / "val")


def _other_tools(predictions: Mapping[str, str | Path] | Sequence[str]) -> dict[str, Path]:
    if isinstance(predictions, Mapping):
        pairs = list(predictions.items())
    else:
        pairs = [(name, path) for name, _, path in (text.partition("=") for text in predictions)]
    paths: dict[str, Path] = {}
    for name, path in pairs:
        if not path or not re.fullmatch(r"\w[\w.@+ -]*", name) or name in paths:
            raise UserError(f"--predictions {name}: write NAME=PATH, each with its own name of letters and digits.")
        paths[name] = Path(path)
    return paths


def _tool_source(name: str, path: Path, dataset: Dataset, task: Task, rule: str) -> Source:
    found = read_predictions(path, dataset, task)
    operating = OperatingPoints.fit(Evidence.gather(dataset, found["val"], task), task, rule)
    return Source(name=name, prefix=f"{name}/", task=task, operating=operating, val=found["val"], test=found["test"])


def _run_names(runs: list[Run], taken: list[str]) -> list[str]:
    names: list[str] = []
    for run in runs:
        name = run.path.resolve().name
        while name in [*names, *taken, POOLED]:
            name += f"-{len(names) + 1}"
        names.append(name)
    return names


def _is_external(runs: list[Run], dataset: Dataset, only_runs: bool) -> bool:
    """Whether the runs were trained on other data. If so, refuses what would not be an external validation."""
    foreign = [run for run in runs if run.description.fingerprint != dataset.fingerprint]
    if foreign and (not only_runs or len(foreign) < len(runs)):
        raise UserError(
            f"{foreign[0].path} was not trained on {dataset.path}, so it would be scored on other images than the "
            "rest. Compare runs of one dataset, or give only runs and a --dataset that none of them has seen."
        )
    for run in foreign:
        _refuse_seen_images(run, dataset)
        _refuse_other_classes(run, dataset, runs[0])
        if run.description.plan.slices == 3 and (dataset.images["series"] == "").any():
            raise UserError(f"{run.path} reads neighbouring slices, and the images of {dataset.path} have no order.")
    return bool(foreign)


def _refuse_seen_images(run: Run, dataset: Dataset) -> None:
    if len(seen := seen_images(run.path, dataset)):
        raise UserError(
            f"{dataset.path} is not the dataset of {run.path} as it was trained, yet {len(seen):,} of its images were "
            f"trained or validated on, or are copies or from the same examinations: {some(seen, 3)}. Remove them "
            "for an external validation; if the dataset has changed since training, train again."
        )


def _refuse_other_classes(run: Run, dataset: Dataset, first: Run) -> None:
    task = run.description.task
    if task != first.description.task:
        raise UserError(f"{run.path} and {first.path} predict different classes. Compare them one at a time.")
    unknown = [name for name in dataset.task.findings if name not in [*task.findings, task.negative]]
    # Beside all of the run's classes, a further one cannot be one of them under another name.
    maybe_renamed = not {*task.findings} <= {*dataset.task.findings}
    if unknown and maybe_renamed and has_finding(dataset.images["status"]).any():
        raise UserError(
            f"{dataset.path} has the classes {some(unknown)}, and {run.path} knows {some(task.findings, 20)}. Prepare "
            "it with the same names: --set class_names.THEIRS=OURS, or --set finding=NAME where labels name none."
        )


@dataclass(frozen=True)
class _Scorer:
    """Runs networks on a dataset."""

    dataset: Dataset
    external: bool
    threshold: str | None
    device: str | None
    precision: str | None

    def source(self, run: Run, name: str, alone: bool) -> Source:
        description = run.description
        val = None
        out_of_fold = None
        if self.external:
            test = self._score(run, np.arange(len(self.dataset.images)), "every image")
        else:
            val_rows = self.dataset.rows("val")
            if description.config.folds:
                out_of_fold = self._out_of_fold(run)
            if out_of_fold is not None and (run.fold_of_rows()[val_rows] >= 0).all():
                val = out_of_fold  # no image was kept from all folds
            else:
                val = self._score(run, val_rows, "validation")
            test = self._score(run, self.dataset.rows("test"), "test")
        return Source(
            name=name,
            prefix="" if alone else f"{name}/",
            task=description.task,
            operating=run.operating(self.threshold),
            val=val,
            test=test,
            recipe=_recipe(run),
            seed=description.config.seed,
            out_of_fold=out_of_fold,
        )

    def _out_of_fold(self, run: Run) -> Predictions:
        fold_of_rows = run.fold_of_rows()
        folds = range(fold_of_rows.max() + 1)
        return Predictions.join(
            [self._score(run, np.flatnonzero(fold_of_rows == fold), f"fold {fold + 1}", fold) for fold in folds]
        )

    def _score(self, run: Run, rows: np.ndarray, label: str, fold: int | None = None) -> Predictions:
        from detect.inference.torch_engine import TorchEngine  # saved predictions are compared without torch

        description = run.description
        images = CachedImages(self.dataset, description.preprocessing, description.plan.slices, rows)
        engine = TorchEngine.load(run, fold=fold, device=self.device, precision=self.precision)
        return score_rows(engine, images, rows, description.task, f"Scoring {label}")


def _recipe(run: Run) -> str:
    """What runs that differ only in their seed have in common. Whether mining found anything is an outcome."""
    description = run.description
    config = description.config.model_copy(update={"seed": 0})
    plan = description.plan.model_copy(update={"hard_negatives": False})
    return repr([config, plan, description.fingerprint])
