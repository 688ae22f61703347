"""report.html of `compare`."""

from collections.abc import Sequence
from pathlib import Path

from data_tools.dataset.folder import Dataset
from data_tools.pixels.preprocessing import Preprocessing
from detect.config import Config
from detect.evaluation.comparison import Comparison
from detect.report.confusions import draw_confusions
from detect.report.curves import draw_curves
from detect.report.figures import Figures
from detect.report.history import draw_history
from detect.report.methods import methods
from detect.report.mistakes import find_mistakes
from detect.report.page import write_page
from detect.report.summary import difference_table, subgroup_table, summary_table
from detect.run import Run

_FIGURES = ("roc", "precision-recall", "reliability", "froc", "confusion-[0-9]*", "loss-[0-9]*", "validation-[0-9]*")
REPORT_FILES = ("report.html", *(f"figures/{name}.svg" for name in _FIGURES))
_LEVELS = ("image", "box", "patient")
_ANY_CANVAS = (256, 256)  # pictures are mapped as a model would see them, but not resized to its canvas


def write_comparison_report(
    folder: Path, comparison: Comparison, dataset: Dataset, runs: Sequence[Run], config: Config
) -> None:
    figures = Figures(folder / "figures")
    draw_curves(comparison, figures)
    curves = figures.take()
    draw_confusions(comparison, figures)
    confusions = figures.take()
    for number, (run, source) in enumerate(zip(runs, comparison.sources, strict=False), 1):
        draw_history(run.history, source.prefix, number, figures)

    if runs:
        preprocessing = runs[0].description.preprocessing
    else:
        preprocessing = Preprocessing.choose(config, dataset.images, _ANY_CANVAS)
    metrics = comparison.metrics
    baseline = comparison.baseline
    cohort = comparison.measured[0].cohort
    write_page(
        folder / "report.html",
        "comparison.html",
        verdict=comparison.verdict,
        patients=len(cohort.patients),
        images=len(cohort.images),
        artificial=dataset.settings.get("fixed_negatives"),
        brief={level: summary_table(metrics, level, baseline, brief=True) for level in _LEVELS},
        full={level: summary_table(metrics, level, baseline) for level in _LEVELS},
        out_of_fold={level: summary_table(comparison.out_of_fold, level, brief=True) for level in _LEVELS},
        differences=difference_table(comparison.differences),
        subgroups=subgroup_table(comparison.subgroups),
        curves=curves,
        confusions=confusions,
        history=figures.take(),
        mistakes=find_mistakes(comparison, dataset, preprocessing),
        methods=methods(comparison, dataset, runs, config),
    )
