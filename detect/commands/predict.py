"""`detect predict`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from data_tools.catalogue.catalogue import Catalogue
from data_tools.catalogue.entry import Fate
from data_tools.catalogue.files import Files
from data_tools.console import progress_bar, say
from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError, some
from data_tools.parallel import one_opencv_thread
from data_tools.pixels.read import FORMATS
from data_tools.results import PAGE_MARK, Kind, output_folder, own_files
from detect.config import ModelName, Precision, make_config
from detect.inference.predictor import Predictor, load
from detect.outputs.pictures import PICTURE_FILES, Pictures
from detect.outputs.prelabels import PRELABEL_FILES, rank_for_labelling, write_pictures, write_prelabels
from detect.outputs.truth import TrueBoxes
from detect.outputs.unfamiliar import unfamiliar_warning
from detect.outputs.writer import SUBMISSION, TABLE_FILES, Predicted, Writer
from detect.report.index import INDEX_FILES, write_index
from detect.report.page import counted

_PREDICTIONS = Kind(
    command="predict",
    patterns=(
        *TABLE_FILES,
        "dicom-sr/study-*.dcm",
        *(f"prelabels/{name}" for name in PRELABEL_FILES),
        *PICTURE_FILES,
        *INDEX_FILES,
    ),
    marker="index.html",
    mark=PAGE_MARK,
    index="images.csv",
)


_SKIPPED = {Fate.MASK: "masks", Fate.SCOUT: "scouts", Fate.COPY: "second copies of slices", Fate.OTHER: "other files"}
_MOST_LISTED = 20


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
    prelabels: int = 0,
    precision: Precision | None = None,
    device: Literal["cpu", "cuda"] | None = None,
    overwrite: bool = False,
) -> Predicted:
    """Score files and folders with a run or its export. A file that fails is recorded, and the rest go on."""
    out = Path(out)
    if overlays not in ("all", "positive", "none"):
        raise UserError(f"--overlays {overlays}: choose all, positive or none.")
    if prelabels < 0:
        raise UserError(f"--prelabels {prelabels}: give the number of images to label.")
    make_config(group=group)
    paths = [inputs] if isinstance(inputs, str | Path) else inputs
    files = Files.under(paths, without=[out / name for name in own_files(out, _PREDICTIONS)])
    predictor = load(run, threshold=threshold, only=only, precision=precision, device=device)
    if (dicom_sr or prelabels) and "detector" not in predictor.models:
        raise UserError(f"{'--dicom-sr' if dicom_sr else '--prelabels'} writes boxes, and needs a run's detector.")
    true_boxes = TrueBoxes(Dataset.load(truth)) if truth else None

    named = [files.root / name for name in files.asked_for]
    with output_folder(out, _PREDICTIONS, overwrite, named) as staging, progress_bar() as bar, one_opencv_thread():
        catalogue = predictor.catalogue(files, group)
        if not catalogue.having(Fate.IMAGE, Fate.FAILED):
            raise UserError(f"None of the files is an image to score. {_skipped(catalogue)} {FORMATS} are read.")
        progress = bar.add_task("Predicting", total=len(catalogue.having(Fate.IMAGE)))
        pictures = Pictures(staging, overlays, true_boxes)
        writer = Writer(predictor, files.root, catalogue)
        for results in predictor.chunks(files.root, catalogue):
            writer.add(results, pictures.add(results))
            bar.advance(progress, len(results))
        if true_boxes:
            true_boxes.check()
        predicted = writer.finish(staging)
        write_index(staging, predicted.images, predicted.boxes, predicted.patients, predictor, pictures)
        if dicom_sr:
            from detect.outputs.dicom_sr import write_reports

            version = predictor.description.versions["detect-findings"]
            write_reports(staging / "dicom-sr", predicted.boxes, files.root, catalogue.having(Fate.IMAGE), version)
        if prelabels and catalogue.having(Fate.IMAGE):
            _prelabel(staging / "prelabels", prelabels, predicted, predictor, files.root, catalogue)

    _tell(predicted, catalogue, "detector" in predictor.models)
    _tell_of_patients(predicted, predictor, group, out)
    say(f"Look at {out / 'index.html'}.")
    return predicted


def _prelabel(
    folder: Path, count: int, predicted: Predicted, predictor: Predictor, root: Path, catalogue: Catalogue
) -> None:
    description = predictor.description
    ranked = rank_for_labelling(predicted.images)
    chosen = set(write_prelabels(folder, ranked, predicted.boxes, description.task.findings, count))
    entries = [entry for entry in catalogue.having(Fate.IMAGE) if entry.image_id in chosen]
    write_pictures(folder, root, entries, description.preprocessing)


def _skipped(catalogue: Catalogue) -> str:
    sentences = []
    for fate, what in _SKIPPED.items():
        if entries := catalogue.having(fate):
            sentences.append(f"Skipped {what} ({len(entries):,}): {some((entry.file for entry in entries), 3)}.")
    return " ".join(sentences)


def _tell(predicted: Predicted, catalogue: Catalogue, has_detector: bool) -> None:
    if skipped := _skipped(catalogue):
        say(skipped)
    for failure in predicted.failed:
        say(f"Failed: {failure.path}: {failure.reason}.")
    incomplete = predicted.patients[predicted.patients["incomplete"] == 1]
    if len(incomplete):
        listed = some(incomplete["group"] + " (" + incomplete["problem"] + ")", _MOST_LISTED)
        say(f"Incomplete, and so not called negative: {listed}.")
    if warning := unfamiliar_warning(predicted.images, predicted.patients):
        say(warning)
    images = counted(len(predicted.images) - len(predicted.failed), "image")
    patients = counted(len(predicted.patients), "patient")
    boxes = "1 box" if len(predicted.boxes) == 1 else f"{len(predicted.boxes):,} boxes"
    found = f", with {boxes}" if has_detector else ""
    say(f"Scored {images} of {patients}{found}; {counted(len(predicted.failed), 'file')} failed.")


def _tell_of_patients(predicted: Predicted, predictor: Predictor, group: str | None, out: Path) -> None:
    config = predictor.description.config
    images = predicted.images
    if len(images) > 1 and "image" not in (group, config.group) and (images["group"] == images["image_id"]).all():
        say("Nothing names the patients, so each image counts as one. To group them, add --group REGEX.")
    if config.challenge and not (out / SUBMISSION).exists():
        say(f"There is no {SUBMISSION}: it takes a classifier that has learnt the vertebrae.")
