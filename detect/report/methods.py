"""The methods of a comparison, as paragraphs of a page. They say only what the dataset and the runs record."""

import math
from collections.abc import Sequence

import pandas as pd
from markupsafe import Markup

from data_tools.dataset.audit import note_counts, split_counts
from data_tools.dataset.folder import Dataset
from data_tools.status import Status
from data_tools.tables import read_table
from detect.config import Config
from detect.evaluation.comparison import POOLED, Comparison
from detect.report.page import render
from detect.run import Run

_DIGITS = 3


def methods(comparison: Comparison, dataset: Dataset, runs: Sequence[Run], config: Config) -> Markup:
    cohort = comparison.measured[0].cohort
    return render(
        "methods.html",
        images=len(cohort.images),
        artificial=dataset.settings.get("fixed_negatives"),
        by_image=dataset.settings.get("group") == "image",
        unlabelled=dataset.settings.get("unlabelled"),
        counts=split_counts(dataset).set_index("split"),
        notes=_notes(dataset).to_dict("records"),
        scored=cohort.images["status"].value_counts().reindex(list(Status), fill_value=0).to_dict(),
        ignored=int(cohort.ignored["image_id"].isin(cohort.images["image_id"]).sum()),
        task=cohort.task,
        untaught=[name for name in dataset.task.findings if name not in [*cohort.task.findings, cohort.task.negative]],
        runs=runs,
        sources=comparison.sources,
        models={model for measured in comparison.measured for model in measured.predictions.models},
        pooled=comparison.metrics["model"].str.startswith(f"{POOLED}/").any(),
        settings=config,
        threshold_text=_threshold_text,
    )


def _notes(dataset: Dataset) -> pd.DataFrame:
    """What `prepare` dropped, left out or decided: how many of each kind, and why."""
    path = dataset.path / "notes.csv"
    return note_counts(read_table(path, ["what", "item", "reason"], strip=False)) if path.exists() else pd.DataFrame()


def _threshold_text(threshold: float) -> str:
    """With enough digits that 0.99997 does not read as 1."""
    nines = int(-math.log10(1 - threshold)) if 0 < threshold < 1 else 0
    return f"{threshold:.{_DIGITS + nines}g}"
