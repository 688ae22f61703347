"""`detect compare`."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from data_tools.console import say, show_table
from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError
from data_tools.results import PAGE_MARK, Kind, output_folder
from data_tools.status import is_known
from data_tools.tables import write_table
from detect.commands.sources import Scorer, is_external, other_tools, run_names, tool_source
from detect.config import Overrides, make_config
from detect.evaluation.cohort import Cohort
from detect.evaluation.comparison import Comparison, run_comparison
from detect.evaluation.measure import decide
from detect.evaluation.question import Endpoint, Question, default_level
from detect.evaluation.subgroups import column_named, divisions, is_of_headers
from detect.report.comparison import REPORT_FILES, write_comparison_report
from detect.report.summary import of_question, summary_table
from detect.run import Run

_TABLES = ["metrics", "differences", "baseline", "subgroups", "out_of_fold", "out_of_fold_differences"]
_RESULTS = Kind(
    command="compare",
    patterns=(
        *(f"{name}.csv" for name in _TABLES),
        *map("/".join, product(("predictions", "predictions/*"), ("val", "test"), ("images.csv", "boxes.csv"))),
        *(f"{folder}/test/patients.csv" for folder in ("predictions", "predictions/*")),
        *REPORT_FILES,
    ),
    marker="report.html",
    mark=PAGE_MARK,
)
_SETTINGS = ("endpoint", "level", "threshold", "loose_iou", "resamples", "device", "precision")


def compare(
    runs: str | Path | Sequence[str | Path] = (),
    out: str | Path = "results",
    *,
    dataset: str | Path | None = None,
    predictions: Mapping[str, str | Path] | Sequence[str] = (),
    endpoint: str | None = None,
    level: Literal["image", "patient"] | None = None,
    threshold: str | float | None = None,
    subgroup: str | Sequence[str] = (),
    set: Overrides = (),
    overwrite: bool = False,
) -> Comparison:
    """Score runs and other tools' predictions on the test split, or runs on all of another dataset.

    `endpoint` (CLASS or CLASS:OTHER) and `level` set the primary comparison, in place of the first run's.
    """
    loaded = [Run.load(path) for path in ([runs] if isinstance(runs, str | Path) else runs)]
    others = other_tools(predictions)
    if not loaded and not (others and dataset):
        raise UserError("Nothing to compare. Give a RUN, or --predictions NAME=PATH with --dataset.")
    data = Dataset.load(dataset) if dataset else loaded[0].dataset()
    asked = make_config(None, None, set, endpoint=endpoint, level=level, threshold=threshold).given()
    if fixed := [name for name in asked if name not in _SETTINGS]:
        raise UserError(f"--set {fixed[0]} cannot change a trained run. `compare` takes {', '.join(_SETTINGS)}.")
    config = make_config(loaded[0].description.config.given() if loaded else data.settings, None, asked)

    external = is_external(loaded, data, only_runs=bool(dataset) and not others)
    rows = np.arange(len(data.images)) if external else data.rows("test")
    patients = data.patients[data.patients["group"].isin(data.images["group"].iloc[rows])]
    if not is_known(data.images["status"].iloc[rows]).any() and not is_known(patients["status"]).any():
        raise UserError(f"{data.path} has no labelled test image. Prepare it with a test split.")
    columns = [subgroup] if isinstance(subgroup, str) else subgroup
    if any(is_of_headers(name) and not column_named(name, data.images.columns) for name in columns):
        data = data.with_header_columns()
    task = loaded[0].description.task if loaded else data.task
    cohort = Cohort.of(data, rows, task, config.resamples)
    subgroups = divisions(cohort.images, columns, data.header_columns or ())
    question = Question(
        task=task,
        endpoint=Endpoint.parse(config.endpoint, task),
        level=config.level or default_level(cohort.images, cohort.patients),
    )

    with output_folder(Path(out), _RESULTS, overwrite, others.values()) as staging:
        # A mistake in a file should not wait for the runs to be scored.
        tools = [tool_source(name, path, data, question, config.threshold) for name, path in others.items()]
        scorer = Scorer(
            dataset=data,
            external=external,
            endpoint=question.endpoint,
            threshold=asked.get("threshold"),
            device=asked.get("device"),
            precision=asked.get("precision"),
        )
        alone = len(loaded) + len(others) == 1
        names = run_names(loaded, taken=list(others))
        sources = [scorer.source(run, name, alone) for run, name in zip(loaded, names, strict=True)] + tools
        comparison = run_comparison(data, cohort, sources, config.loose_iou, subgroups, question)
        _write_tables(staging, comparison)
        write_comparison_report(staging, comparison, data, loaded, config)

    _show(comparison)
    say(f"Look at {Path(out) / 'report.html'}.")
    return comparison


def _show(comparison: Comparison) -> None:
    question = comparison.question
    metrics = comparison.metrics
    baseline = comparison.baseline
    about = ": any finding against none" if question.endpoint and question.task.has_any else ""
    titles = {"box": "Box level", "image": f"Image level{about}", "patient": f"Patient level{about}"}
    tables = {title: summary_table(metrics, level, baseline, brief=True) for level, title in titles.items()}
    if question.endpoint:
        tables[f"Endpoint: {question}"] = summary_table(
            of_question(metrics, question), question.level, of_question(baseline, question), brief=True
        )
    for title, table in tables.items():
        if table.rows:
            show_table(f"{title}, with 95% intervals", table.header, table.rows)
    if comparison.out_of_fold_verdict:
        say(comparison.out_of_fold_verdict)
    say(comparison.verdict)


def _write_tables(folder: Path, comparison: Comparison) -> None:
    for name in _TABLES:
        if len(table := getattr(comparison, name)):
            write_table(folder / f"{name}.csv", table)
    for source, measured in zip(comparison.sources, comparison.measured, strict=True):
        own = folder / "predictions" / (source.name if len(comparison.sources) > 1 else "")
        measured.predictions.save(own / "test")
        patients = pd.DataFrame({"group": measured.cohort.patients["group"], **measured.columns["patient"]})
        write_table(own / "test" / "patients.csv", patients)
        if source.val is not None:
            decide(source.val, source.operating, source.task, source.endpoint).save(own / "val")
