"""Another tool's predictions: a folder of tables, or COCO results."""

from pathlib import Path

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError, some
from data_tools.files import read_json
from data_tools.labels.matching import Matcher
from data_tools.labels.source import to_floats
from data_tools.tables import CORNERS, numbers, read_table, require, simplify
from data_tools.task import ANY, column
from detect.evaluation.tables import Predictions


def read_predictions(path: Path, dataset: Dataset) -> dict[str, Predictions]:
    """By split, `val` and `test`."""
    ids = {split: dataset.images["image_id"].iloc[dataset.rows(split)] for split in ("val", "test")}
    if ids["val"].empty:
        raise UserError(f"{dataset.path} has no validation split, on which to set thresholds for {path}.")
    if path.is_dir():
        found = {split: _read_folder(path / split, wanted, dataset) for split, wanted in ids.items()}
        if list(found["val"].images) != list(found["test"].images):
            raise UserError(f"{path}: val/images.csv and test/images.csv must have the same score columns.")
        return found
    boxes = _read_coco(path, dataset)
    if len(boxes) and not boxes["image_id"].isin(ids["val"]).any():
        raise UserError(f"{path} has no box on a validation image. Thresholds are set there: predict on val and test.")
    return {split: _from_boxes(boxes, wanted, dataset) for split, wanted in ids.items()}


def _numbers(table: pd.DataFrame, names: list[str], path: Path) -> pd.DataFrame:
    values = numbers(table[names], path)
    if (blank := values.isna().any(axis=1)).any():
        raise UserError(f"{path}, row {blank.idxmax()}: a value is missing, and is never taken for a negative.")
    return values


def _read_folder(folder: Path, ids: pd.Series, dataset: Dataset) -> Predictions:
    path = folder / "images.csv"
    table = read_table(path, ["image_id"])
    spelled = {simplify(name) for name in table}
    # Fusion is always fitted here, on validation.
    names = [column(model, "score", target) for model in ("detector", "classifier") for target in dataset.task.targets]
    if not (names := [name for name in names if simplify(name) in spelled]):
        raise UserError(f"{path} needs a column detector_score or classifier_score (NAME_score:CLASS for classes).")
    table = require(table, path, ["image_id", *names])
    if (twice := table["image_id"].duplicated()).any():
        raise UserError(f"{path}, row {twice.idxmax()}: {table['image_id'][twice].iloc[0]} is scored twice.")
    if len(missing := ids[~ids.isin(table["image_id"])]):
        raise UserError(f"{path} is missing {len(missing):,} images of this split: {some(missing)}. Score them all.")
    table = table[table["image_id"].isin(ids)]
    images = pd.concat([table[["image_id"]], _numbers(table, names, path)], axis=1).reset_index(drop=True)

    path = folder / "boxes.csv"
    if not path.exists() or "detector_score" not in names:
        return Predictions(images, None)
    boxes = require(read_table(path, ["image_id"]), path, ["image_id", "class", *CORNERS, "score"])
    boxes[[*CORNERS, "score"]] = _numbers(boxes, [*CORNERS, "score"], path)
    if (stray := ~boxes["image_id"].isin(dataset.images["image_id"])).any():
        raise UserError(f"{path}, row {stray.idxmax()}: the dataset has no image {boxes['image_id'][stray].iloc[0]}.")
    return Predictions(images, _checked(boxes, path, dataset))


def _checked(boxes: pd.DataFrame, path: Path, dataset: Dataset) -> pd.DataFrame:
    findings = dataset.task.findings
    classes = boxes["class"].str.casefold().map({name.casefold(): name for name in findings})
    if (odd := classes.isna()).any():
        raise UserError(
            f"{path}: the dataset has no class {some(boxes['class'][odd].unique())}. It has {some(findings, 20)}."
        )
    if (backwards := (boxes["x2"] < boxes["x1"]) | (boxes["y2"] < boxes["y1"])).any():
        raise UserError(f"{path}, row {backwards.idxmax()}: the box has a negative width or height.")
    return boxes.assign(**{"class": classes})[["image_id", "class", *CORNERS, "score"]].reset_index(drop=True)


def _read_coco(path: Path, dataset: Dataset) -> pd.DataFrame:
    results, findings = read_json(path), dataset.task.findings
    classes = dataset.category_ids or {str(number): name for number, name in enumerate(findings, 1)}
    own_ids = dict(zip(dataset.images.get("coco_id", []), dataset.images["image_id"], strict=False))
    rows = []
    try:
        if isinstance(results, dict):  # a whole COCO file names its own images and categories
            own_ids = {str(image["id"]): image["file_name"] for image in results["images"]}
            classes = {str(item["id"]): item["name"] for item in results.get("categories", [])} or classes
            results = results["annotations"]
        for number, result in enumerate(results, 1):
            x, y, width, height, score = to_floats([*result["bbox"], result["score"]], f"{path}, result {number}", 5)
            image, category = str(result["image_id"]), str(result.get("category_id"))
            name = result.get("category_name") or (
                findings[0] if len(findings) == 1 else classes.get(category, category)
            )
            rows.append((own_ids.get(image, image), name, x, y, x + width, y + height, score))
    except (KeyError, TypeError) as error:
        raise UserError(
            f"{path}: COCO results are a list with image_id, category_id, bbox and score in each."
        ) from error
    boxes = pd.DataFrame(rows, columns=["image_id", "class", *CORNERS, "score"]).astype({"class": str, "score": float})
    ids = dataset.images["image_id"].to_numpy()
    found = np.array(Matcher(ids.tolist()).find_all(boxes["image_id"].tolist()), int)
    if (found < 0).any():
        raise UserError(
            f"{path}: the dataset has no image {some(boxes['image_id'][found < 0].unique())}. "
            "An image_id is the image's path or name, or its id in the COCO file that the dataset was made from."
        )
    return _checked(boxes.assign(image_id=ids[found]), path, dataset)


def _from_boxes(boxes: pd.DataFrame, ids: pd.Series, dataset: Dataset) -> Predictions:
    """COCO results list only boxes, so there an image without one does score 0."""
    boxes, images = boxes[boxes["image_id"].isin(ids)], pd.DataFrame({"image_id": ids.to_numpy()})
    for target in dataset.task.targets:
        chosen = boxes if target == ANY else boxes[boxes["class"] == target]
        best = chosen.groupby("image_id")["score"].max()
        images[column("detector", "score", target)] = images["image_id"].map(best).fillna(0).astype(float)
    return Predictions(images, boxes)
