"""Another tool's boxes as COCO results."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from data_tools.dataset.folder import Dataset
from data_tools.errors import UserError, some
from data_tools.files import read_json
from data_tools.labels.matching import Matcher
from data_tools.labels.source import to_floats
from data_tools.tables import CORNERS

BOX_COLUMNS = ["image_id", "class", *CORNERS, "score"]


@dataclass(frozen=True)
class _Document:
    results: list[Any]
    classes: dict[str, str]  # by category id
    file_names: dict[str, str] | None = None  # by image id, in a whole COCO file


def read_coco_results(path: Path, dataset: Dataset, images: pd.DataFrame) -> pd.DataFrame:
    """The boxes, under the dataset's image IDs; `named` where the file itself says what their class is.

    `images` are those that the file may speak of.
    """
    try:
        document = _open(path, dataset)
        rows = [
            _row(result, f"{path}, result {number}", document.classes, dataset.task.findings)
            for number, result in enumerate(document.results, 1)
        ]
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{path}: COCO results are a list with image_id, category_id, bbox and score in each."
        ) from error
    boxes = pd.DataFrame(rows, columns=BOX_COLUMNS).astype({"image_id": str, "class": str})
    boxes = boxes.astype(dict.fromkeys([*CORNERS, "score"], float))
    written = boxes["image_id"]
    if document.results and all("file_name" in result for result in document.results):  # as Ultralytics writes them
        found = _by_name(pd.Series([str(result["file_name"]) for result in document.results]), images)
    elif document.file_names is None:
        found = _by_id_or_name(written, images, path)
    else:
        found = _by_name(written.map(document.file_names).fillna(written), images)
    if (found < 0).any():
        raise UserError(
            f"{path}: the dataset has no image {some(written[found < 0].unique())} for this file to score. "
            "An image_id is the image's path or name, or its id in the COCO file that the dataset was made from."
        )
    named = [document.file_names is not None or "category_name" in result for result in document.results]
    return boxes.assign(image_id=images["image_id"].to_numpy()[found], named=np.array(named, bool))


def _open(path: Path, dataset: Dataset) -> _Document:
    content = read_json(path)
    classes = dataset.category_ids or {str(number): name for number, name in enumerate(dataset.task.findings, 1)}
    if not isinstance(content, dict):
        return _Document(content, classes)
    return _Document(
        results=content["annotations"],
        classes={_id(item["id"]): item["name"] for item in content.get("categories", [])} or classes,
        file_names={_id(image["id"]): image["file_name"] for image in content["images"]},
    )


def _id(value: Any) -> str:
    """Tools that keep their results in one array of floats write 7 as 7.0."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _row(result: Any, where: str, classes: dict[str, str], findings: list[str]) -> tuple[Any, ...]:
    x, y, width, height, score = to_floats([*result["bbox"], result["score"]], where, 5)
    category = _id(result.get("category_id"))
    name = result.get("category_name") or (findings[0] if len(findings) == 1 else classes.get(category, category))
    return _id(result["image_id"]), name, x, y, x + width, y + height, score


def _by_name(names: pd.Series, images: pd.DataFrame) -> np.ndarray:
    """The place of each in `images`, or -1."""
    return np.array(Matcher(images["image_id"].tolist()).find_all(names.tolist()), int)


def _by_id_or_name(written: pd.Series, images: pd.DataFrame, path: Path) -> np.ndarray:
    """The whole file is read one way, since image 7 need not be 7.png."""
    coco_ids = images["coco_id"] if "coco_id" in images else pd.Series([], dtype=str)
    if written.empty or not written.isin(coco_ids).any():
        return _by_name(written, images)
    places = pd.Series(np.arange(len(images)), coco_ids.to_numpy())
    by_id = written.map(places[~places.index.duplicated()]).fillna(-1).to_numpy(int)
    try:
        by_name = _by_name(written, images)
    except UserError:  # as names they would each fit several images
        by_name = np.full(len(written), -1)
    if (by_id < 0).any() and (by_name >= 0).all():
        return by_name
    if (shared := written.isin(coco_ids[coco_ids.duplicated()])).any():
        first = written[shared].iloc[0]
        raise UserError(
            f"{path}: image_id {first} is that of {some(images['image_id'][coco_ids == first])}, as each COCO file "
            "of the dataset numbered its own images. Give a folder with one file a split, val.json and test.json, "
            "or write the images' paths as image_id."
        )
    if (by_name < 0).any() or (by_name == by_id).all():
        return by_id
    # Both readings find every image. The one that stays out of the training split is meant.
    trained_on = (images["split"] == "train").to_numpy()
    likely = [reading for reading in (by_id, by_name) if not trained_on[reading].any()]
    if len(likely) != 1:
        first = written[by_id != by_name].iloc[0]
        raise UserError(
            f"{path}: image_id {first} is the COCO id of one image and the file name of another. "
            "Write the images' paths, with their extensions, as image_id."
        )
    return likely[0]
