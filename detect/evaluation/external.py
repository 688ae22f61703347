"""Another tool's predictions: a folder of tables, or COCO results."""

import filecmp
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError, some
from data_tools.labels.splits import SPLIT_WORDS
from data_tools.pixels.geometry import overlaps
from data_tools.tables import CORNERS, numbers, read_table, require, simplify
from data_tools.task import ANY, Task, column
from detect.evaluation.coco_results import BOX_COLUMNS, read_coco_results
from detect.evaluation.endpoint import lacking_columns
from detect.evaluation.question import ENDPOINT, Endpoint
from detect.evaluation.tables import Predictions

_SCORED_SPLITS = ("val", "test")
_EMPTY_JSON = 8  # bytes: `[]`, with a line's end
_MOST_RELATIVE = 2  # a centre and a size, each up to 1, read as a corner and a size
_ON_A_FINDING = 0.5  # IoU
_NEARLY_ALL = 0.8  # of the boxes on findings, which another numbering must make right
_FEWEST_PAIRS = 3


def read_predictions(
    path: Path, dataset: Dataset, task: Task, endpoint: Endpoint | None = None
) -> dict[str, Predictions]:
    """By split, `val` and `test`, for the classes of `task`."""
    images = {split: dataset.images.iloc[dataset.rows(split)] for split in _SCORED_SPLITS}
    if images["val"].empty:
        raise UserError(f"{dataset.path} has no validation split, on which to set thresholds for {path}.")
    if not path.is_dir():
        boxes = dict.fromkeys(images, _read_results(path, dataset, dataset.images))
    elif files := _results_by_split(path):
        boxes = {split: _read_results(files[split], dataset, images[split]) for split in images}
    else:
        found = {
            split: _read_folder(path / split, images[split]["image_id"], dataset, task, endpoint) for split in images
        }
        if list(found["val"].images) != list(found["test"].images):
            raise UserError(f"{path}: val/images.csv and test/images.csv must have the same score columns.")
        return found
    scored = {split: boxes[split][boxes[split]["image_id"].isin(images[split]["image_id"])] for split in images}
    if len(boxes["test"]) and scored["val"].empty:
        raise UserError(f"{path} has no box on a validation image. Thresholds are set there: predict on val and test.")
    if len(boxes["val"]) and scored["test"].empty:
        raise UserError(f"{path} has no box on a test image, which is what is scored. Predict on val and test.")
    if not scored["val"]["named"].all():
        _refuse_misnumbered(scored["val"], dataset, path)
    return {split: _from_boxes(boxes[split], images[split]["image_id"], task) for split in images}


def _results_by_split(folder: Path) -> dict[str, Path]:
    """val.json and test.json, under any name for those splits. Empty for a folder of tables."""
    files = {SPLIT_WORDS.get(file.stem.lower()): file for file in sorted(folder.glob("*.json"))}
    if (folder / "test" / "images.csv").exists() or not files.keys() & set(_SCORED_SPLITS):
        return {}
    if missing := [split for split in _SCORED_SPLITS if split not in files]:
        raise UserError(f"{folder} has no {missing[0]}.json. Thresholds are set on val, and test is scored.")
    if files["val"].stat().st_size > _EMPTY_JSON and filecmp.cmp(files["val"], files["test"], shallow=False):
        raise UserError(f"{files['test']} is a copy of {files['val']}. Predict on each split.")
    return {split: files[split] for split in _SCORED_SPLITS}


def _read_results(path: Path, dataset: Dataset, images: pd.DataFrame) -> pd.DataFrame:
    boxes = read_coco_results(path, dataset, images)
    if len(boxes) and boxes[CORNERS].to_numpy().max() <= _MOST_RELATIVE:
        raise UserError(f"{path}: no coordinate is much above 1. Give boxes in pixels, not as shares of the image.")
    return _with_known_classes(boxes, path, dataset).assign(named=boxes["named"])


def _refuse_misnumbered(boxes: pd.DataFrame, dataset: Dataset, path: Path) -> None:
    """Class numbers in another order show as boxes in the right places, whose classes another numbering makes right."""
    pairs = _classes_on_findings(boxes, dataset.boxes)
    if len({true for true, _ in pairs}) < 2:
        return
    counts = pd.crosstab([true for true, _ in pairs], [called for _, called in pairs])
    rows, columns = linear_sum_assignment(counts.to_numpy(), maximize=True)
    renumbered = counts.to_numpy()[rows, columns].sum()
    gain = renumbered - sum(true == called for true, called in pairs)
    if len(rows) > 1 and renumbered >= _NEARLY_ALL * len(pairs) and gain >= max(_FEWEST_PAIRS, len(pairs) / 4):
        swaps = zip(counts.index[rows], counts.columns[columns], strict=True)
        raise UserError(
            f"{path}: its category_id seems to count the classes in another order: on validation it has "
            f"{some([f'{called} for {true}' for true, called in swaps])}. Give each result a category_name."
        )


def _classes_on_findings(boxes: pd.DataFrame, truth: pd.DataFrame) -> list[tuple[str, str]]:
    """The class of each true box that is found, and that of the best box on it."""
    found = boxes.groupby("image_id").indices
    pairs: list[tuple[str, str]] = []
    for image_id, true in truth[truth["image_id"].isin(list(found))].groupby("image_id"):
        here = boxes.iloc[found[image_id]]
        on_truth = overlaps(true[CORNERS].to_numpy(float), here[CORNERS].to_numpy(float)) >= _ON_A_FINDING
        best = np.where(on_truth, here["score"].to_numpy(), -np.inf).argmax(1)
        is_found = on_truth.any(1)
        pairs += zip(true["class"][is_found], here["class"].iloc[best[is_found]], strict=True)
    return pairs


def _from_boxes(boxes: pd.DataFrame, ids: pd.Series, task: Task) -> Predictions:
    """COCO results list only boxes, so there an image without one does score 0."""
    boxes = boxes[boxes["image_id"].isin(ids)][BOX_COLUMNS]
    images = pd.DataFrame({"image_id": ids.to_numpy()})
    for target in task.targets:
        chosen = boxes if target == ANY else boxes[boxes["class"] == target]
        best = chosen.groupby("image_id")["score"].max()
        images[column("detector", "score", target)] = images["image_id"].map(best).fillna(0).astype(float)
    return Predictions(images, boxes)


def _read_folder(folder: Path, ids: pd.Series, dataset: Dataset, task: Task, endpoint: Endpoint | None) -> Predictions:
    images = _read_scores(folder / "images.csv", ids, [*task.targets, ENDPOINT] if endpoint else task.targets)
    has_boxes = (folder / "boxes.csv").exists() and column("detector", "score") in images
    found = Predictions(images, _read_boxes(folder / "boxes.csv", dataset) if has_boxes else None)
    if endpoint and found.boxes is not None and lacking_columns(endpoint, found):
        by_class = _from_boxes(found.boxes, images["image_id"], task).images
        found = Predictions(images.join(by_class.drop(columns=list(images), errors="ignore")), found.boxes)
    if endpoint and (lacking := lacking_columns(endpoint, found)):
        raise UserError(
            f"{folder / 'images.csv'} has no column {some(lacking)}, which the endpoint {endpoint} needs. "
            f"Add that, or the endpoint's own score as NAME_score:{ENDPOINT}."
        )
    return found


def _read_boxes(path: Path, dataset: Dataset) -> pd.DataFrame:
    boxes = require(read_table(path, ["image_id"]), path, BOX_COLUMNS)
    boxes[[*CORNERS, "score"]] = _complete_numbers(boxes[[*CORNERS, "score"]], path)
    if (stray := ~boxes["image_id"].isin(dataset.images["image_id"])).any():
        raise UserError(f"{path}, row {stray.idxmax()}: the dataset has no image {boxes['image_id'][stray].iloc[0]}.")
    return _with_known_classes(boxes, path, dataset)


def _read_scores(path: Path, ids: pd.Series, targets: list[str]) -> pd.DataFrame:
    table = read_table(path, ["image_id"])
    given = {simplify(name) for name in table}
    # Fusion is always fitted here, on validation.
    possible = [column(model, "score", target) for model in ("detector", "classifier") for target in targets]
    names = [name for name in possible if simplify(name) in given]
    if not names:
        raise UserError(f"{path} needs a column detector_score or classifier_score (NAME_score:CLASS for classes).")
    table = require(table, path, ["image_id", *names])
    if (twice := table["image_id"].duplicated()).any():
        raise UserError(f"{path}, row {twice.idxmax()}: {table['image_id'][twice].iloc[0]} is scored twice.")
    if len(missing := ids[~ids.isin(table["image_id"])]):
        raise UserError(f"{path} is missing {len(missing):,} images of this split: {some(missing)}. Score them all.")
    table = table[table["image_id"].isin(ids)]
    return pd.concat([table[["image_id"]], _complete_numbers(table[names], path)], axis=1).reset_index(drop=True)


def _complete_numbers(cells: pd.DataFrame, path: Path) -> pd.DataFrame:
    values = numbers(cells, path)
    if (blank := values.isna().any(axis=1)).any():
        raise UserError(f"{path}, row {blank.idxmax()}: a value is missing, and is never taken for a negative.")
    return values


def _plain(name: str) -> str:
    return " ".join(normalize("NFKC", name).casefold().rstrip(".").split())


def _with_known_classes(boxes: pd.DataFrame, path: Path, dataset: Dataset) -> pd.DataFrame:
    """With classes spelled as in the dataset, also where `prepare` renamed them."""
    findings = dataset.task.findings
    renamed = {old: new for old, new in dataset.settings.get("class_names", {}).items() if new in findings}
    spellings = renamed | {name: name for name in findings}
    known = {_plain(written): name for written, name in spellings.items()}
    if len(findings) == 1:
        known[""] = findings[0]
    classes = boxes["class"].map({written: known.get(_plain(written)) for written in boxes["class"].unique()})
    if (odd := classes.isna()).any():
        raise UserError(
            f"{path}: the dataset has no class {some(boxes['class'][odd].unique())}. It has {some(findings, 20)}."
        )
    return boxes.assign(**{"class": classes})[BOX_COLUMNS].reset_index(drop=True)
