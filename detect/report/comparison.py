"""report.html of `compare`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError
from data_tools.pixels.preprocessing import Preprocessing
from detect.config import Config
from detect.evaluation.comparison import Comparison
from detect.evaluation.measure import Measured
from detect.report.curves import draw_confusions, draw_curves, draw_history
from detect.report.figures import Figures
from detect.report.gallery import gallery
from detect.report.methods import methods
from detect.report.page import Picture, write_page
from detect.report.summary import difference_table, subgroup_table, summary_table
from detect.run import Run

_FIGURES = ("roc", "precision-recall", "reliability", "froc", "confusion-[0-9]*", "loss-[0-9]*", "validation-[0-9]*")
REPORT_FILES = ("report.html", *(f"figures/{name}.svg" for name in _FIGURES))
_SHOWN = 8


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

    preprocessing = (
        runs[0].description.preprocessing if runs else Preprocessing.choose(config, dataset.images, (256, 256))
    )
    try:
        galleries, no_pictures = _galleries(comparison.measured[0], dataset, preprocessing), ""
    except UserError as error:  # saved predictions can be compared far from the images
        galleries, no_pictures = {}, str(error)
    levels, metrics, baseline = ("image", "box", "patient"), comparison.metrics, comparison.baseline
    cohort = comparison.measured[0].cohort
    write_page(
        folder / "report.html",
        "comparison.html",
        verdict=comparison.verdict,
        patients=len(cohort.patients),
        images=len(cohort.images),
        artificial=dataset.settings.get("fixed_negatives"),
        brief={level: summary_table(metrics, level, baseline, brief=True) for level in levels},
        full={level: summary_table(metrics, level, baseline) for level in levels},
        out_of_fold={level: summary_table(comparison.out_of_fold, level, brief=True) for level in levels},
        differences=difference_table(comparison.differences),
        subgroups=subgroup_table(comparison.subgroups),
        curves=curves,
        confusions=confusions,
        history=figures.take(),
        galleries=galleries,
        gallery_source=comparison.sources[0].name,
        no_pictures=no_pictures,
        methods=methods(comparison, dataset, runs, config),
    )


def _galleries(measured: Measured, dataset: Dataset, preprocessing: Preprocessing) -> dict[str, list[Picture]]:
    images, table, models = measured.cohort.images, measured.predictions.images, measured.predictions.models
    ill, well = images["status"].isin(["boxed", "positive"]), images["status"] == "negative"
    chosen: dict[str, pd.Series] = {}  # how bad each of the selected images is
    models = [model for model in models if model != "fused" and f"{model}_score" in table]
    if models:
        score, flagged = table[f"{models[0]}_score"], table[f"{models[0]}_positive"] == 1
        chosen = {
            f"Worst misses of the {models[0]}": -score[ill & ~flagged],
            f"Worst false alarms of the {models[0]}": score[well & flagged],
        }
    if len(models) == 2:
        gap = (table["detector_probability"] - table["classifier_probability"]).abs()
        chosen["Disagreements"] = gap[(ill | well) & (table["detector_positive"] != table["classifier_positive"])]
    if measured.cohort.task.softmax and "classifier_class" in table:
        wrong = (images["label"] != "") & (table["classifier_class"] != images["label"])
        chosen["Surest wrong classes"] = table.filter(like="classifier_score:").max(axis=1)[wrong]

    def caption(row: int) -> str:
        scores = ((model, table[f"{model}_score"][row], table[f"{model}_positive"][row]) for model in models)
        said = [f"{model} {score:.2f}, {'positive' if called else 'negative'}" for model, score, called in scores]
        said += [f"called {table['classifier_class'][row] or 'negative'}"] if "classifier_class" in table else []
        return f"truly {images['label'][row] or images['status'][row]}; " + "; ".join(said)

    boxes = measured.predictions.boxes
    shown = (
        boxes[boxes["score"] >= measured.operating.box_threshold()] if boxes is not None and measured.matches else None
    )
    dataset_row, galleries = pd.Index(dataset.images["image_id"]).get_indexer(images["image_id"]), {}
    for title, badness in chosen.items():
        # Patients take turns, so that one patient's slices do not fill the gallery.
        worst = badness.sort_values(ascending=False, kind="stable")
        rows = worst.index[np.argsort(worst.groupby(images["group"]).cumcount().to_numpy(), kind="stable")][:_SHOWN]
        galleries[f"{title} ({len(worst):,} in all)"] = gallery(
            dataset, preprocessing, {dataset_row[r]: caption(r) for r in rows}, shown
        )
    return galleries
