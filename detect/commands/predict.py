"""`detect predict`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pandas as pd

from data_tools.console import progress_bar, say
from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError
from data_tools.results import Kind, output_folder
from detect.config import ModelName, Precision, make_config
from detect.inference.inputs import Failure, find_files
from detect.inference.predictor import load
from detect.outputs.pictures import PICTURE_FILES, Pictures
from detect.outputs.truth import TrueBoxes
from detect.outputs.writer import FILES, Writer
from detect.report.index import INDEX_FILES, write_index
from detect.report.page import PAGE_MARK

_PREDICTIONS = Kind("predict", (*FILES, *PICTURE_FILES, *INDEX_FILES), "index.html", PAGE_MARK)


@dataclass(frozen=True)
class Predicted:
    """The tables that were written."""

    images: pd.DataFrame
    boxes: pd.DataFrame
    patients: pd.DataFrame
    failed: list[Failure]


def predict(
    run: str | Path,
    inputs: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    threshold: str | float | None = None,
    overlays: Literal["all", "positive", "none"] = "all",
    truth: str | Path | None = None,
    only: ModelName | None = None,
    group: str | None = None,
    dicom_sr: bool = False,
    precision: Precision | None = None,
    overwrite: bool = False,
) -> Predicted:
    """Score files and folders with a run or its export. A file that fails is recorded, and the rest go on."""
    out = Path(out)
    if overlays not in ("all", "positive", "none"):
        raise UserError(f"--overlays {overlays}: choose all, positive or none.")
    make_config(group=group)
    paths = [Path(inputs)] if isinstance(inputs, str | Path) else [Path(path) for path in inputs]
    files = find_files(paths, skip=[out, out / "overlays"])
    predictor = load(run, threshold=threshold, only=only, precision=precision)
    true_boxes = TrueBoxes(Dataset.load(truth)) if truth else None
    with output_folder(out, _PREDICTIONS, overwrite) as staging, progress_bar() as bar:
        task = bar.add_task("Predicting", total=len(files))
        pictures = Pictures(staging, overlays, true_boxes)
        writer = Writer(staging, predictor, pictures, dicom_sr)
        for chunk in predictor.chunks(files, group, on_file=lambda: bar.advance(task)):
            writer.add(chunk)
        predicted = Predicted(*writer.finish(), writer.failed)
        write_index(staging, predicted.images, predicted.boxes, predicted.patients, predictor, pictures)

    for failure in predicted.failed:
        say(f"Failed: {failure.path}: {failure.reason}.")
    scored = len(predicted.images) - len(predicted.failed)
    boxes = f", with {len(predicted.boxes):,} boxes" if "detector" in predictor.models else ""
    say(f"Scored {scored:,} images{boxes}; {len(predicted.failed):,} files failed. Look at {out / 'index.html'}.")
    return predicted
