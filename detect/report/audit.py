"""The audit of a dataset: a terminal summary, and report.html."""

from pathlib import Path

import numpy as np
import pandas as pd

from data_tools.console import say, show_table
from data_tools.dataset.audit import class_counts, findings, note_counts, split_counts
from data_tools.dataset.build import Built
from data_tools.dataset.folder import Dataset
from data_tools.pixels.preprocessing import Preprocessing, to_unit
from data_tools.tables import CORNERS
from detect.config import Config
from detect.report.figures import COLOURS, Figures
from detect.report.gallery import gallery
from detect.report.page import Picture, Table, write_page
from detect.training.plan import box_sides, choose_size

_SAMPLES, _MEASURED, _LISTED = 8, 48, 100


def _table(frame: pd.DataFrame) -> Table:
    return Table(
        list(frame.columns),
        [[f"{v:,}" if isinstance(v, int) else str(v) for v in row] for row in frame.itertuples(index=False)],
    )


def write_audit(path: Path, built: Built, config: Config) -> None:
    dataset, images = built.dataset, built.dataset.images
    preprocessing = Preprocessing.choose(config, images, config.size or choose_size(dataset, gpu=False)[0])
    counts, notes, results = _table(split_counts(dataset)), _table(note_counts(built.notes)), findings(built)
    figures = Figures()
    intensity = _intensity(dataset, preprocessing, figures)
    _sizes(dataset, preprocessing, figures)

    def samples(*states: str) -> list[Picture]:
        chosen = _spread(dataset, images[images["status"].isin(states)], _SAMPLES)
        captions = {row: f"{images['label'][row] or images['status'][row]}, {images['split'][row]}" for row in chosen}
        return gallery(dataset, preprocessing, captions)

    split_of = images.set_index("image_id")["split"]
    pairs = built.duplicates.sort_values(["labels_conflict", "kind"], ascending=[False, True], kind="stable").head(
        _LISTED
    )
    listed = [
        [f"{name} ({split_of.get(name, 'left out')})" for name in (one, other)]
        + [kind, "conflict" if conflict else "agree"]
        for one, other, kind, conflict in pairs.itertuples(index=False)
    ]
    write_page(
        path,
        "audit.html",
        name=dataset.path.resolve().name,
        counts=counts,
        classes=_table(class_counts(dataset)),
        checks=results,
        intensity=intensity,
        figures=figures.take(),
        positives=samples("boxed", "positive"),
        negatives=samples("negative"),
        duplicates=Table(["Image", "Copy", "Kind", "Labels"], listed),
        duplicate_count=len(built.duplicates),
        notes=notes,
    )
    show_table("Dataset", counts.header, counts.rows)
    for what, count, reason, examples in notes.rows:
        say(f"{what.capitalize()} ({count}): {reason}. {examples}")
    for passed, text in results:
        say(f"{'ok   ' if passed else 'LOOK '} {text}")


def _spread(dataset: Dataset, images: pd.DataFrame, count: int) -> list[int]:
    """A fixed random choice of rows that takes the classes in turn, from few enough volumes to be quick."""
    shuffled = images.sample(min(len(images), 50 * count), random_state=0)
    volumes = dataset.files[shuffled.index][shuffled["frame"] >= 0]
    shuffled = shuffled.drop(volumes.index[~volumes.isin(volumes.unique()[:4])])
    return shuffled.groupby("label").cumcount().sort_values(kind="stable").index[:count].tolist()


def _intensity(dataset: Dataset, preprocessing: Preprocessing, figures: Figures) -> str:
    count = int(np.clip(2e7 / (dataset.images["width"] * dataset.images["height"]).median(), 4, _MEASURED))
    frames = dataset.frames(_spread(dataset, dataset.images, count))
    values = np.concatenate(
        [to_unit(preprocessing(f)[preprocessing.placement(f.size).region][::3, ::3]).ravel() for _, f in frames]
    )
    with figures.add("intensity", "Pixel values as the models see them, in a sample of images.") as axes:
        axes.stairs(
            *np.histogram(values, 40, (0, 1), weights=np.full(len(values), 100 / len(values))),
            fill=True,
            color=COLOURS[0],
        )
        axes.set(xlabel="Value after mapping", ylabel="Pixels (%)")
    return (
        f"Intensity is mapped by {preprocessing.describe()}. In a sample of images the values then run from "
        f"{values.min():.2f} to {values.max():.2f}, with a mean of {values.mean():.2f}; {(values == 0).mean():.0%} "
        f"are at the low end of the range and {(values == 1).mean():.0%} at the high end."
    )


def _sizes(dataset: Dataset, preprocessing: Preprocessing, figures: Figures) -> None:
    sizes = dataset.images.groupby(["width", "height"]).size().nlargest(500).reset_index(name="count")
    width, height, count = sizes.iloc[0]
    with figures.add("sizes", f"Image sizes. The commonest is {width}×{height} ({count:,} images).") as axes:
        axes.scatter(
            sizes["width"], sizes["height"], 8 + 300 * sizes["count"] / count, COLOURS[0], alpha=0.5, linewidths=0
        )
        axes.set(
            xlabel="Width (px)",
            ylabel="Height (px)",
            xlim=(0, sizes["width"].max() * 1.15),
            ylim=(0, sizes["height"].max() * 1.15),
        )
    if dataset.boxes.empty:
        return
    corners = dataset.boxes[CORNERS].to_numpy(float)
    original = np.sqrt((corners[:, 2:] - corners[:, :2]).prod(1))
    resized = box_sides(dataset, preprocessing.canvas, preprocessing.resize == "stretch")
    canvas = "{}×{}".format(*preprocessing.canvas)
    caption = (
        f"Box sizes. The median is {np.median(original):.0f} px, and {np.median(resized):.0f} px after resizing to "
        f"{canvas}; {(resized < 8).mean():.0%} are then under 8 px, which is hard to detect."
    )
    with figures.add("boxes", caption) as axes:
        edges = np.linspace(0, np.quantile(np.append(original, resized), 0.995) + 1, 40)
        axes.stairs(*np.histogram(original, edges), label="original", color=COLOURS[0], fill=True, alpha=0.5)
        axes.stairs(*np.histogram(resized, edges), label=f"at {canvas}", color=COLOURS[1], linewidth=1.5)
        axes.set(xlabel="Side of a square of the same area (px)", ylabel="Boxes")
    x, y = ((corners[:, :2] + corners[:, 2:]) / 2 / dataset.images[["width", "height"]].to_numpy()[dataset.box_rows]).T
    with figures.add("centres", "Where the centres of boxes lie on their images.") as axes:
        shown = axes.imshow(np.histogram2d(y, x, 20, [(0, 1), (0, 1)])[0], "cividis", extent=(0, 1, 1, 0))
        axes.figure.colorbar(shown, label="Boxes")
        axes.set(xlabel="Share of the width", ylabel="Share of the height")
