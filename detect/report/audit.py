"""The audit of a dataset: a terminal summary, and report.html."""

from pathlib import Path

import numpy as np
import pandas as pd

from data_tools.console import say, show_table
from data_tools.dataset.audit import Check, checks, class_counts, note_counts, split_counts
from data_tools.dataset.build import Built
from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError
from data_tools.pixels.geometry import areas
from data_tools.pixels.preprocessing import Preprocessing, to_unit
from data_tools.status import Status
from data_tools.tables import CORNERS
from detect.config import Config
from detect.evaluation.intervals import FEWEST_PATIENTS
from detect.evaluation.question import Endpoint, Question, default_level
from detect.report.exhibits import choose_exhibits, spread
from detect.report.figures import COLOURS, Figures
from detect.report.page import Table, write_page
from detect.training.sizes import box_sides, choose_size

_MEASURED_PIXELS = 2e7  # in the sample whose intensities are charted,
_MEASURED_IMAGES = (4, 48)  # which has at least and at most so many images
_PIXEL_STRIDE = 3
_BINS = 40
_CENTRE_BINS = 20
_MOST_SIZES = 500
_SMALL_BOX = 8  # pixels: one step of the detector's finest feature map
_LARGEST_CHARTED = 0.995  # quantile of box sizes; a stray huge box would squeeze the rest into one bin


def write_audit(path: Path, built: Built, config: Config) -> None:
    dataset = built.dataset
    preprocessing = Preprocessing.choose(config, dataset.images, config.size or choose_size(dataset, gpu=False)[0])
    counts = _table(_in_plain_words(split_counts(dataset), dataset))
    classes = class_counts(dataset)
    notes = _table(note_counts(built.notes))
    results = checks(built) + _question_checks(dataset, config)
    exhibits = choose_exhibits(built, results, preprocessing)
    figures = Figures()
    intensity = _draw_intensity(dataset, preprocessing, figures)
    _draw_image_sizes(dataset, figures)
    if not dataset.boxes.empty:
        _draw_box_sizes(dataset, preprocessing, figures)
        _draw_box_centres(dataset, figures)
    linked = [
        [what, count, why, which, exhibits.of_notes.get((what, why), "")] for what, count, why, which in notes.rows
    ]
    write_page(
        path,
        "audit.html",
        name=dataset.path.resolve().name,
        task=dataset.task,
        counts=counts,
        classes=_table(classes if dataset.task.has_boxes else classes.drop(columns="boxes")),
        checks=results,
        intensity=intensity,
        figures=figures.take(),
        notes=Table([*notes.header, ""], linked),
        exhibits=exhibits,
    )
    show_table("Dataset", counts.header, counts.rows)
    for what, count, reason, examples in notes.rows:
        say(f"{what.capitalize()} ({count}): {reason}. {examples}")
    for check in results:
        say(f"{'ok   ' if check.passed else 'LOOK '} {check.text}")


def _question_checks(dataset: Dataset, config: Config) -> list[Check]:
    """Whether the test split can answer a primary comparison that was fixed with the dataset."""
    if not (config.endpoint or config.level):
        return []
    try:
        endpoint = Endpoint.parse(config.endpoint, dataset.task)
    except UserError as error:
        return [Check(False, str(error))]
    question = Question(dataset.task, endpoint, config.level or default_level(dataset.images, dataset.patients))
    cases = dataset.images if question.level == "image" else dataset.patients
    cases = cases[cases["split"] == "test"]
    if cases.empty or not question.defined:
        return []
    truth = question.truth(cases)
    positive = cases["cluster"][truth == 1].nunique()
    negative = cases["cluster"][truth == 0].nunique()
    with_positive, with_negative = question.sides()
    text = (
        f"Test patients for {question}: {positive:,} with {with_positive}, {negative:,} with {with_negative}. "
        f"Comparing two models takes {FEWEST_PATIENTS} of each."
    )
    return [Check(min(positive, negative) >= FEWEST_PATIENTS, text)]


def _table(frame: pd.DataFrame) -> Table:
    def text(cell: object) -> str:
        return f"{cell:,}" if isinstance(cell, int) else str(cell)

    return Table(list(frame.columns), [[text(cell) for cell in row] for row in frame.itertuples(index=False)])


def _in_plain_words(counts: pd.DataFrame, dataset: Dataset) -> pd.DataFrame:
    """The status `positive` is a finding without a box, but readers take the word for any finding."""
    names = {"with a finding": "ill patients", Status.POSITIVE: "unboxed", Status.NEGATIVE: "no finding"}
    if not dataset.task.has_boxes:
        counts = counts.drop(columns=[Status.BOXED, "boxes"])
        names[Status.POSITIVE] = "with a finding"
    if not dataset.task.has_any:  # no class stands for health
        counts = counts.drop(columns=["with a finding", Status.NEGATIVE])
        names[Status.POSITIVE] = "labelled"
    return counts.rename(columns=names)


def _draw_intensity(dataset: Dataset, preprocessing: Preprocessing, figures: Figures) -> str:
    """Returns the same in words."""
    pixels = (dataset.images["width"] * dataset.images["height"]).median()
    count = int(np.clip(_MEASURED_PIXELS / pixels, *_MEASURED_IMAGES))
    sampled = []
    for _, frame in dataset.frames(spread(dataset, dataset.images, count)):
        seen = preprocessing(frame)[preprocessing.placement(frame.size, frame.header.turn).region]
        sampled.append(to_unit(seen[::_PIXEL_STRIDE, ::_PIXEL_STRIDE]).ravel())
    values = np.concatenate(sampled)
    counts, edges = np.histogram(values, _BINS, (0, 1))
    with figures.add("intensity", "Pixel values as the models see them, in a sample of images.") as axes:
        axes.stairs(100 * counts / len(values), edges, fill=True, color=COLOURS[0])
        axes.set(xlabel="Value after mapping", ylabel="Pixels (%)")
    return (
        f"Intensity is mapped by {preprocessing.describe()}. In a sample of images the values then run from "
        f"{values.min():.2f} to {values.max():.2f}, with a mean of {values.mean():.2f}; {(values == 0).mean():.0%} "
        f"are at the low end of the range and {(values == 1).mean():.0%} at the high end."
    )


def _draw_image_sizes(dataset: Dataset, figures: Figures) -> None:
    sizes = dataset.images.groupby(["width", "height"]).size().nlargest(_MOST_SIZES).reset_index(name="count")
    width, height, count = sizes.iloc[0]
    with figures.add("sizes", f"Image sizes. The commonest is {width}×{height} ({count:,} images).") as axes:
        dots = np.interp(sizes["count"], (0, count), (8, 300))
        axes.scatter(sizes["width"], sizes["height"], s=dots, color=COLOURS[0], alpha=0.5, linewidths=0)
        axes.update_datalim([(0, 0)])
        axes.margins(0.15)
        axes.set(xlabel="Width (px)", ylabel="Height (px)", xlim=(0, None), ylim=(0, None))


def _draw_box_sizes(dataset: Dataset, preprocessing: Preprocessing, figures: Figures) -> None:
    original = np.sqrt(areas(dataset.boxes[CORNERS].to_numpy(float)))
    resized = box_sides(dataset, preprocessing.canvas, preprocessing.resize == "stretch")
    canvas = "{}×{}".format(*preprocessing.canvas)
    caption = (
        f"Box sizes. The median is {np.median(original):.0f} px, and {np.median(resized):.0f} px after resizing to "
        f"{canvas}; {(resized < _SMALL_BOX).mean():.0%} are then under {_SMALL_BOX} px, which is hard to detect."
    )
    with figures.add("boxes", caption) as axes:
        edges = np.linspace(0, np.quantile(np.append(original, resized), _LARGEST_CHARTED) + 1, _BINS)
        axes.stairs(*np.histogram(original, edges), label="original", color=COLOURS[0], fill=True, alpha=0.5)
        axes.stairs(*np.histogram(resized, edges), label=f"at {canvas}", color=COLOURS[1], linewidth=1.5)
        axes.set(xlabel="Side of a square of the same area (px)", ylabel="Boxes")


def _draw_box_centres(dataset: Dataset, figures: Figures) -> None:
    boxes = dataset.boxes
    images = dataset.images.iloc[dataset.box_rows]
    x = (boxes["x1"] + boxes["x2"]).to_numpy(float) / 2 / images["width"].to_numpy()
    y = (boxes["y1"] + boxes["y2"]).to_numpy(float) / 2 / images["height"].to_numpy()
    counts, *_ = np.histogram2d(y, x, _CENTRE_BINS, [(0, 1), (0, 1)])
    with figures.add("centres", "Where the centres of boxes lie on their images.") as axes:
        shown = axes.imshow(counts, "cividis", extent=(0, 1, 1, 0))
        axes.figure.colorbar(shown, label="Boxes")
        axes.set(xlabel="Share of the width", ylabel="Share of the height")
