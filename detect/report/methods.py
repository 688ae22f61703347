"""The methods of a comparison, as paragraphs of a page."""

from collections.abc import Sequence

from markupsafe import Markup

from data_tools.dataset.audit import split_counts
from data_tools.dataset.folder import Dataset
from data_tools.status import Status
from detect.config import Config
from detect.evaluation.comparison import Comparison
from detect.report.page import render
from detect.run import Run


def methods(comparison: Comparison, dataset: Dataset, runs: Sequence[Run], config: Config) -> Markup:
    cohort = comparison.measured[0].cohort
    return render(
        "methods.html",
        images=len(cohort.images),
        artificial=dataset.settings.get("fixed_negatives"),
        counts=split_counts(dataset).set_index("split"),
        scored=cohort.images["status"].value_counts().reindex(list(Status), fill_value=0).to_dict(),
        task=cohort.task,
        runs=runs,
        sources=comparison.sources,
        models={model for measured in comparison.measured for model in measured.predictions.models},
        settings=config,
    )
