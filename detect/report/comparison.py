"""report.html of `compare`."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

from data_tools.dataset.folder import Dataset
from data_tools.dataset.shortcuts import find_shortcuts
from data_tools.pixels.preprocessing import Preprocessing
from detect.config import Config
from detect.evaluation.comparison import Comparison
from detect.evaluation.tables import MODELS
from detect.report.claim import claim_table
from detect.report.cohort_table import cohort_table
from detect.report.confusions import draw_confusions
from detect.report.curves import draw_curves
from detect.report.figures import Figures
from detect.report.flow import Flow, read_notes
from detect.report.flow_diagram import draw_flow
from detect.report.history import draw_history
from detect.report.methods import methods, when_chosen
from detect.report.mistakes import find_mistakes
from detect.report.page import write_page
from detect.report.paper import PAPER, PAPER_FILES, result_tables, write_paper
from detect.report.summary import difference_table, of_question, subgroup_table, summary_table
from detect.report.suspects import SUSPECT_FILES, write_suspects
from detect.run import Run

_FIGURES = (
    *("flow-diagram", "roc", "precision-recall", "reliability", "froc", "froc-lesions"),
    *(f"{kind}-*{model}" for kind, model in product(("confusion", "loss", "validation"), MODELS)),
)
REPORT_FILES = (
    "report.html",
    *(f"figures/{name}.{suffix}" for name, suffix in product(_FIGURES, ("svg", "png"))),
    *PAPER_FILES,
    *SUSPECT_FILES,
)
_LEVELS = ("image", "box", "patient")
_ANY_CANVAS = (256, 256)  # pictures are mapped as a model would see them, but not resized to its canvas


def write_comparison_report(
    folder: Path, comparison: Comparison, dataset: Dataset, runs: Sequence[Run], config: Config
) -> None:
    """The page, its figures, and the files for a paper."""
    question = comparison.question
    cohort = comparison.measured[0].cohort
    by_image = dataset.settings.get("group") == "image"
    notes = read_notes(dataset)
    flow = Flow.of(dataset, notes, cohort, question, external=comparison.sources[0].val is None)

    figures = Figures(folder / "figures")
    draw_flow(flow, figures, by_image)
    flow_diagram = figures.take()
    draw_curves(comparison, figures, config.loose_iou)
    curves = figures.take()
    draw_confusions(comparison, figures)
    confusions = figures.take()
    for run, source in zip(runs, comparison.sources, strict=False):
        draw_history(run.history, source.prefix, figures)

    shortcuts = find_shortcuts(dataset).found
    passages = methods(comparison, dataset, runs, config, flow, notes, shortcuts)
    described = cohort_table(flow, dataset, comparison.subgroup_columns, by_image)
    tables = result_tables(comparison, described, by_image)
    tables.append(claim_table(passages, tables, flow, runs, by_image))
    write_paper(folder / PAPER, passages, tables)

    if runs:
        preprocessing = runs[0].description.preprocessing
    else:
        preprocessing = Preprocessing.choose(config, dataset.images, _ANY_CANVAS)
    metrics = comparison.metrics
    baseline = comparison.baseline
    levels = sorted(_LEVELS, key=lambda level: level != question.level)
    out_of_fold = of_question(comparison.out_of_fold, question)
    write_page(
        folder / "report.html",
        "comparison.html",
        comparison=comparison,
        question=question,
        when_chosen=when_chosen(comparison, dataset, runs),
        patients=len(cohort.patients),
        images=len(cohort.images),
        shortcuts=shortcuts,
        artificial=dataset.settings.get("fixed_negatives"),
        endpoint=summary_table(of_question(metrics, question), question.level, of_question(baseline, question), True),
        brief={level: summary_table(metrics, level, baseline, brief=True) for level in levels},
        full={level: summary_table(metrics, level, baseline) for level in levels},
        out_of_fold={level: summary_table(out_of_fold, level, brief=True) for level in levels},
        differences=difference_table(comparison.differences),
        subgroups=subgroup_table(comparison.subgroups, question),
        cohort=described,
        flow_diagram=flow_diagram,
        curves=curves,
        confusions=confusions,
        history=figures.take(),
        mistakes=find_mistakes(comparison, dataset, preprocessing),
        suspects=write_suspects(folder, comparison.sources, dataset, preprocessing),
        methods=passages,
        paper=PAPER,
        paper_tables=tables,
    )
